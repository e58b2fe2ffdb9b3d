"""The fitted constants of planning and lowering. They choose between correct programs, so they change only speed.

They were fitted on two cores with AVX-512, and checked with AVX2. Those for a GPU follow from its published sizes.
A *cost* counts simple vector instructions at one point, as `ir/estimate.py` does.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Compiling
    fewest_shared: int = 2  # kernels that may equal an earlier one, from which routines repay the search
    code_for_shared: int = 8  # times the code that routines save. With more, their calls cost more to compile
    least_piece: int = 3_000  # characters of IR for a thread of LLVM. A module costs a third of their time to set up
    most_compilers: int = 8  # threads of LLVM, which is as many as the emitter can keep busy
    least_part: int = 150  # instructions for a function of their own, which costs LLVM as much as ten more
    work_for_a_call: int = 2_000  # operations on vectors for each call of a part, which then costs under 1%
    longest_function: int = 6_000  # instructions, past which LLVM slows so much that any cut pays

    # Captured arrays
    least_prepared: int = 4096  # bytes. A smaller array is packed in about the time that calling takes
    prepared_growth: float = 2.5  # a copy that is kept may widen its elements and pad a panel, but not repeat windows

    # Symbolic sizes
    # Each range gets a plan: no loop, part of a register tile, `few_rows`, and a head or a batch. Then
    # come sizes whose square outgrows the caches, and those that do so alone.
    size_ranges: tuple[tuple[int, int], ...] = ((1, 1), (2, 4), (5, 12), (13, 128), (4096, 2**20 - 1), (2**20, 2**48))
    # First, for the width of a tall table. Rows are shuffled only if their length is fixed, and 32 are one sweep.
    width_ranges: tuple[tuple[int, int], ...] = ((2, 2), (3, 3), (4, 4), (5, 12), (13, 32))
    minor_size: int = 64  # a size gets no range if under one in this many of a call's points depend on it
    tall_rows: int = 4096  # with fewer, the loop along each row costs little in all
    least_with_channels: int = 1 << 20  # elements, from which some hundred calls repay a plan for one short width
    least_reordered: int = 1 << 14  # elements that another order of an einsum must save, to be worth another trace

    # Inlining
    hoisted_reuse: int = 64  # a part that this many elements share is hoisted or packed, so it costs one read
    cheaper_than_a_history: int = 64  # the cost below which a scan's gradient recomputes a value, and stores none
    cheaper_than_memory: int = 32  # the cost below which a later kernel recomputes a value that no cache would hold
    spilled_passes: int = 3  # through memory that such a temporary takes: its lines are read, written and read again
    most_inlined_cost: int = 2000  # LLVM's time grows with the square of a loop body's length
    window_reuse: int = 4  # a padded tensor is stored if windows read each element this often
    most_factored: int = 32  # steps into the term of a sum, in search of its factors. A normalisation takes twelve

    # Recomputation
    vast_ratio: int = 5  # a vast tensor is this many times its sources. The hidden layer of a transformer is 4 times
    dwarfed_caches: int = 16  # second caches that a tensor fills before it is better computed again than fetched
    most_twins: int = 3  # of one vast tensor. A softmax along both axes needs 2; an unrolled loop would need no end
    usual_cache: int = 1 << 20  # bytes of a second cache, for a backward pass whose machine is not yet known
    huge_history: int = 32  # second caches. A smaller history is mostly still in the last cache
    cheap_step: int = 48  # the cost for each element at which a step takes as long as storing and fetching it
    shortest_period: int = 8  # steps. With fewer, the checkpoints are much of the history
    longest_period: int = 32  # steps, by which the checkpoints cost nothing

    # Axes
    shortest_piece: int = 8  # a shorter piece of an axis would leave most lanes idle
    joined_run: int = 4  # registers. Shorter runs of a contiguous axis waste lanes, and time on starting loops
    most_selected_pieces: int = 16  # of a concatenation. Past this, selecting among them costs more than storing it
    dwarfing: int = 32  # an array this many times larger than a sum's others decides the order of its loops

    # Fusion
    most_fused_blocks: int = 16  # past this a loop runs out of registers and prefetch streams
    most_fused_cost: int = 600  # and past this LLVM runs out of patience
    most_sweeps: int = 32  # on one tile, which must hold a part of each one's buffers
    most_in_chunk: int = 48  # nests on one chunk of time, for the same reason
    most_candidates: int = 8  # tried for each nest, which keeps planning linear in the graph
    recent_users: int = 16  # of a buffer that count as candidates, for the same reason

    # Chains
    least_chained: int = 4  # second caches. A smaller tensor passes between kernels as fast as a tile would
    fewest_chain_rows: int = 48  # in a tile. With fewer, the contractions wait for the operands that every tile fetches
    most_chain_rows: int = 256  # by then they do not, and more would only take memory
    chain_caches: int = 6  # second caches that the tile of one worker may fill, which is about its share of the third
    masked_room: int = 4  # times the memory for a worker, since only one with tiles of its own gains by a mask
    least_masked: int = 512  # points of an axis. Of fewer, whole panels would leave too little to skip

    # Threads
    tasks_per_worker: int = 4  # so that a thread which starts late, or is interrupted, holds nobody up
    least_span: int = 256  # elements along the contiguous axis, below which cutting it wastes the prefetcher
    private_reuse: int = 8  # a private copy pays if each of its elements takes this many updates
    private_padding: int = 128  # bytes between private copies: the prefetcher fetches cache lines in pairs
    spinning_discount: int = 4  # between a scan's steps the workers still spin, so less work is worth dividing
    fewest_scan_rows: int = 4  # for each thread. With fewer, each spends its steps fetching all of the weights

    # Branches
    least_limited: int = 32  # terms of a masked sum. Fewer are a few vectors, which no bounds would shorten
    least_skipped: int = 16  # points, which repay the test of whether a stage is needed
    most_gates: int = 12  # conditions that are tried for one stage, which keeps planning linear

    # Scans
    small_step: int = 32  # points in a nest. Scans with no more wait on their own last step, so they share one loop
    shortest_wave: int = 12  # rows and columns. In a smaller table most lanes of a wave would be outside it
    steepest_skew: int = 4  # columns for each row. A steeper wave has too few points
    least_updated: int = 64  # elements of a carry. A smaller one is copied as fast as a part of it is found
    least_spared: int = 8  # a step changes or reads a small part of a carry if that is at most one in this many
    most_versions: int = 32  # selections in one step of a carry, past which its reads would cost more than a copy
    longest_version: int = 400  # nodes in the formula of a carry after some of them, for the same reason
    overwritten_share: int = 4  # a carry that fills one part in this many of the first cache keeps one row, not two
    carried_registers: int = 24  # past this, the carries of a step would spill anyway

    # Tiles
    epilogue_columns: int = 256  # of a contraction, whose results are still cached when its epilogue runs
    scan_rows: int = 64  # that go through a scan's contractions together, and reuse each block of the weights
    strands: int = 8  # rows that a scan along the contiguous axis interleaves, to hide the latency of a step
    widest_strip: int = 1024  # elements of each row: a page, at whose end the processor's prefetcher stops anyway
    least_granule: int = 64  # elements, so that two tasks seldom write one cache line
    accumulator_share: int = 16  # the first cache holds one accumulator in this many bytes, beside the terms
    transposed_side: int = 64  # of a tile that is transposed, so that most of each line that it fetches is its own
    transposed_share: int = 2  # such a tile takes one part in this many of the second cache
    longest_chunk: int = 256  # steps. By then the cost of starting a chunk is spread thin
    transposed_chunk: int = 240  # whole transposes, which leave room for the earlier steps in a ring of 256
    longest_fixed_ring: int = 8  # steps. A longer ring is cut to the length of a call's scan, so it leaves the stack
    ring_slack: int = 16  # a ring grows by one part in this many to reach a power of two, which needs no division

    # Stencils
    widest_border: int = 16  # elements, or steps of lag. A condition that changes further in is not a border
    symbolic_grid: int = 1 << 22  # the points that tiles are sized for. Fewer only make fewer tiles
    cache_share: float = 0.7  # that a tile's fields may fill, since its inputs and results pass through too
    stencil_rate: float = 3  # instructions in a cycle, of which the loads and the arithmetic have separate units
    memory_cycles: float = 0.25  # for each byte that a core moves beyond its second cache
    second_cache_cycles: float = 0.015  # and between its first two
    run_bytes: int = 512  # that memory could deliver while the prefetcher finds a new run
    row_cycles: int = 8  # to start the loop along a row of a tile
    sweep_cycles: int = 150  # to find a sweep's box and its borders
    sliding_tasks: int = 2  # for each worker. Every further one repeats a halo
    thin_halo: int = 16  # in a tile this many times as long, it costs less than an uneven load would
    overlapped_gain: float = 0.85  # of its estimated time, below which a stencil is worth overlapped tiles

    # Vectors
    cost_across_lanes: int = 12  # of reducing one vector to a scalar
    cost_of_row: int = 3  # of starting a loop along a row
    most_lanes: int = 64  # four registers of float32, beyond which nothing more is hidden
    most_transposed: int = 16  # lanes. A transpose needs a register for each
    light_cost: int = 12  # below this a sum waits for its accumulator, so it gets four
    heavy_cost: int = 200  # each such cost halves the registers side by side, or they would spill

    # Sweeps
    short_reduction: int = 32  # up to this many terms go inside the vector loop, where their sum stays in registers
    short_row: int = 8  # registers. Without cheap masks, rows up to this long get the version for short ones
    most_unrolled: int = 4  # iterations, past which a loop's own instructions are few beside its work
    most_unrolled_terms: int = 9  # of a sum: a window of 3 by 3
    unroll_budget: int = 64  # the cost of all the copies. Beside more than that, a loop costs nothing
    taps_budget: int = 300  # the same for the taps of a window, which also save loads

    # Contractions
    fewest_terms: int = 4  # a shorter sum cannot repay filling and storing a register tile
    long_sum: int = 16  # terms for each row and column, past which tasks divide the sum and not the result
    streamed_rows: int = 8  # of a matrix at once, for few rows. The prefetcher follows that many
    dotted_rows: int = 4  # the same, where each has sums of its own
    few_rows: int = 12  # so few that packing the other operand would cost as much as it saves
    narrow_bytes: int = 256  # an operand with rows this short is much as packing would leave it
    gap_share: float = 0.05  # of their time, that tiles lose by reading parts of more such rows than a cache holds
    far_bytes: int = 1024  # no prefetcher follows terms that lie this far apart
    many_reads: int = 128  # of each element, which repay transposing such an operand
    symbolic_batch: int = 16  # the rows that a scan is planned for, since a batch is seldom large
    copy_cycles: float = 0.5  # for each element that is packed
    transpose_cycles: float = 0.8  # for each that is also transposed
    spill_cycles: float = 0.5  # more for panels that outgrow the second cache: all are stored before any is read
    fetch_cycles: float = 0.005  # for each byte that comes into the first cache
    fma_cycles: float = 4.3  # a fused multiply-add takes 4. The rest is slack for a late load
    tile_cycles: int = 20  # to enter and leave the loop of one register tile
    other_row_gain: float = 1.1  # the last row axis suits the caches best, so another must save this much
    block_rows: int = 192  # that share one sweep over a block of the other operand
    waiting_products: int = 2  # registers beside a tile of integers. With one, LLVM spills a sum
    most_tile_rows: int = 8  # each takes an address register
    most_tile_width: int = 8  # registers. A wider tile has too few rows to reuse them
    most_unrolled_tile_terms: int = 3  # one side of a window, whose scalars the unrolled terms share

    # Hoisting, transposing and prefetching
    least_hoisted_reuse: int = 8  # uses of each element, which repay storing it
    least_hoisted_cost: int = 6  # a cheaper part is recomputed as fast as it is read
    least_hoisted_points: int = 8  # fewer would not fill a vector
    long_row: int = 256  # beside a row this long, scalar work before it costs nothing
    least_transposed: int = 8  # elements on each side, for a transpose in registers
    transposed_gain: float = 0.7  # of its estimated time, below which a scan is worth another layout
    longest_transposed_row: int = 64  # a longer row fills vectors by itself
    fewest_transposed_rows: int = 32  # fewer would not fill the lanes
    function_wait: int = 30  # cycles for which the sum of a short row waits, if its terms are polynomials
    ragged_cycles: float = 0.09  # more for each byte of short rows: they are ragged, and their shuffles queue
    prefetch_bytes: int = 2048  # ahead, which is about what memory's latency lets through
    handed_bytes: int = 4096  # along a longer row from another core, the processor's prefetcher soon catches up
    prefetched_share: int = 8  # the next tile of an array may take one part in this many of the second cache
    least_prefetch_cost: int = 8  # a lighter sweep only waits for memory, and has nothing to overlap with that

    # Calls
    least_viewed: int = 2048  # elements. A smaller view is copied in a few microseconds, which repay no compiling
    recomputed_work: int = 4096  # the cost of a function that takes less time than PyTorch needs to save a residual

    # A GPU
    least_library_work: int = 512  # times the work that is worth a launch. Below it, cuBLAS costs more than it gains
    fewest_staged_rows: int = 16  # a thinner contraction would leave most of a tile in shared memory empty
    fewest_staged_terms: int = 8  # and so would a shorter sum
    scan_threads: int = 512  # a scan has few blocks, so each needs more warps to hide its waits for weights
    round_caches: int = 16  # times a block's nearby bytes that a round's largest tensor takes: about the second cache
    fewest_round_rows: int = 64  # one side of a tile in shared memory
    fewest_block_terms: int = 4  # for each thread of a block that takes part of a sum, to repay the merge
    fewest_thread_terms: int = 2  # for each thread of a sum, to repay the shuffles
    most_thread_lanes: int = 8  # one widest load of half precision
    most_wide_cost: int = 400  # past this, the lanes of a thread would run out of registers
    fewest_step_terms: int = 16  # for each thread of a scan's block, to repay the barriers of a step
    step_registers: int = 24  # that a step needs for its arithmetic. Fitted to ptxas's spills, like the next
    sweep_registers: int = 6  # for each sweep of a step, whose places in shared memory are computed before the steps
    light_kernel: int = 64  # the cost of a thread's lanes at one point, up to which 80 registers do without spills
    light_blocks: int = 3  # which then fit. With four, some sums that ptxas unrolls would spill
    heavy_kernel: int = 800  # the same for 128 registers
    most_resident_blocks: int = 16  # on one multiprocessor, of the GPUs that take fewest
    most_ring_lag: int = 8  # a ring in shared memory for more steps would take the room of the weights
    most_loaded_ahead: int = 24  # registers of a thread that wait for memory. As many hold what has arrived
    load_latency: int = 600  # the cost that one warp gets through while a load from global memory is under way
    thread_registers: int = 64  # the most elements of a hand schedule's tile that a thread keeps in registers

    # Lowering
    dear_rotation: int = 4  # times the usual size, from which a result repays AVX2's dozen instructions for each line
    sifted_rows: int = 256  # of a scatter that a worker lists at once. It mispredicts the end of each list
    rows_ahead: int = 12  # in that list, which are asked for. Rows of a few lines then cover memory's latency
    short_run: int = 4  # vectors. Lanes that would meet more often get an accumulator each
    most_accumulator_lanes: int = 2048  # in all the accumulators of one sum, which should stay in the first cache
    most_fixed_accumulators: int = 8192  # so few gain more from constant strides than they could waste
    least_steady: int = 1024  # points of a sweep in one step, which repay a version with no tests of the time
    light_step: int = 60  # beside more work than this, those tests cost little
    partition_budget: int = 1200  # the cost of all the copies of one loop's body, which bounds LLVM's time
    most_partitions: int = 12  # copies of one loop's body, for the same reason
    fewest_partitioned_vectors: int = 4  # in a shorter loop the steady part would be nearly empty
    thin_border: int = 8  # a condition that fails at under one point in this many is a border, which keeps its masks
    minor_work: int = 16  # a tail gets no copy if its masks touch under one part in this many of the work


TUNING = Tuning()

"""Random hybrid scripts over small integers, in which most loops depend on their order in some way."""

import random

SIZE = 9  # of each axis of `a`, `b` and `x`


def random_script(seed):
    """The source of `def random(x, ids)`. `x` is (9, 9), and `ids` has 9 integers from 0 to 3."""
    rng, lines = random.Random(seed), []

    def position(loops):
        i, j = rng.choice(loops), rng.choice(loops)
        return rng.choice([i, i, i, i, f"{i} + 1", f"{i} + {j}", f"2 * {i} + {j} // 2", f"8 - {i}", f"ids[{i}]", "0"])

    def element(name, loops):
        return f"{name}[{position(loops)}]" if name == "b" else f"{name}[{position(loops)}, {position(loops)}]"

    def value(loops, names):
        return rng.choice([element(rng.choice("xxxxab"), loops)] * 4 + [rng.choice(loops), *names])

    def block(loops, names, depth):
        pad, names = "    " * (depth + 1), list(names)
        for _ in range(rng.randint(1, 3 if depth < 3 else 2)):
            kind = rng.random() if loops else 0
            if kind < 0.4 and depth < 3:
                end = rng.choice(["3", "4", "1, 4", "3, 0, -1", *(f"{i} + 1" for i in loops), "ids[2]", "ids[0], 4"])
                lines.append(f"{pad}for i{depth} in range({end}):")
                block([*loops, f"i{depth}"], names, depth + 1)
            elif kind < 0.55 and depth < 4:
                lines.append(f"{pad}if {value(loops, names)} > {rng.choice([*loops, 1])}:")
                block(loops, names, depth + 1)
                if rng.random() < 0.5:
                    lines.append(f"{pad}else:")
                    block(loops, names, depth + 1)
            else:
                target = rng.choice([element("a", loops)] * 3 + [element("b", loops), "c[0]", f"v{depth}", *names[1:]])
                new, is_new = value(loops, names), target.startswith("v") and target not in names
                forms = [f"= {new}", f"= {new} - {value(loops, names)}", f"+= {new}", f"= max({target}, {new})"]
                lines.append(f"{pad}{target} {rng.choice(forms[:2] if is_new else forms)}")
                names += [target] * is_new

    block([], ["c[0]"], 0)
    arrays = {"a": (SIZE, SIZE), "b": (SIZE,), "c": (1,)}
    made = [f'    {name} = allocate({shape}, "int32")' for name, shape in arrays.items()]
    return "\n".join(["def random(x, ids):", *made, *lines, "    return a, b", ""])

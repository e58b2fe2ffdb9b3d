"""How the dialects are installed and imported, and `adjoin run`."""

import importlib
import subprocess
import sys
import types
from pathlib import Path

import pytest

import adjoin
from adjoin import compat
from adjoin.compat import modules

EXAMPLES = Path(__file__).parents[2] / "examples" / "dialects"
PACKAGES = ("tvm", "topi", "akg", "te", "tbe", "impl")


def python(*args, cwd=None):
    return subprocess.run([sys.executable, *map(str, args)], cwd=cwd, capture_output=True, text=True, timeout=300)


def adjoin_run(*args, cwd=None):
    return python("-m", "adjoin", "run", *args, cwd=cwd)


# Installing


def test_importing_adjoin_loads_no_dialect_and_takes_no_name():
    program = f"""
import importlib.util, sys, adjoin
assert callable(adjoin.compat.install) and "adjoin.compat.modules" not in sys.modules
assert not any(map(importlib.util.find_spec, {PACKAGES}))
"""
    done = python("-c", program)
    assert done.returncode == 0, done.stderr


def test_installing_twice_adds_one_finder_and_uninstalling_leaves_nothing():
    finders, loaded = list(sys.meta_path), set(sys.modules)
    try:
        compat.install()
        first = importlib.import_module("akg.tvm.te")
        compat.install()
        assert importlib.import_module("akg.tvm.te") is first and len(sys.meta_path) == len(finders) + 1
    finally:
        compat.uninstall()
    assert sys.meta_path == finders
    assert not [name for name in set(sys.modules) - loaded if name.partition(".")[0] in PACKAGES]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("akg")


@pytest.mark.parametrize("name", PACKAGES[:-1])
def test_a_real_package_that_is_already_imported_is_refused(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    finders = list(sys.meta_path)
    with pytest.raises(ImportError, match=f"<module '{name}'> is already imported") as caught:
        compat.install()
    assert isinstance(caught.value, adjoin.Error) and sys.meta_path == finders


def test_a_real_package_that_is_only_installed_is_passed_over(dialect, tmp_path, monkeypatch):
    (tmp_path / "tvm.py").write_text("raise SystemExit('the real one')")
    monkeypatch.syspath_prepend(tmp_path)
    assert dialect("tvm").te.exp is adjoin.te.exp


def test_every_module_imports_and_no_name_hides_a_module(dialect):
    for name in modules._MODULES:
        parent, _, last = name.rpartition(".")
        module = dialect(name)
        assert module.__name__ == name and all(hasattr(module, public) for public in module.__all__)
        if parent and parent != "akg.ops":
            assert getattr(dialect(parent), last) is module


def test_a_submodule_needs_no_import_of_its_own(dialect):
    assert dialect("akg").tvm.topi.nn.dense is dialect("te").tvm.topi.nn.dense is adjoin.topi.nn.dense


@pytest.mark.parametrize(
    "statement, kind, message",
    [
        ("import tvm; tvm.te.absent", AttributeError, "TVM dialect does not have 'tvm.te.absent'"),
        ("import tvm.autotvm", ModuleNotFoundError, "TVM dialect does not have 'tvm.autotvm'"),
        ("from akg import composite", ImportError, "AKG dialect does not have 'akg.composite'"),
        ("from te import tik", ImportError, "TBE dialect does not have 'te.tik'"),
        ("from impl.conv2d import conv2d", ImportError, "TBE dialect does not have 'impl.conv2d'"),
        ("import tvm; tvm.cpu().warp_size", AttributeError, "does not have 'tvm.runtime.Device.warp_size'"),
        (
            "import tvm; x = tvm.placeholder(3); tvm.create_schedule(x.op)[x].tensorize",
            AttributeError,
            "Stage.tensorize",
        ),
    ],
)
def test_a_name_that_is_lacking_says_so_at_the_users_line(dialect, statement, kind, message):
    with pytest.raises(kind, match=message) as caught:
        exec(compile("\n" + statement, "script.py", "exec"), {})
    assert isinstance(caught.value, adjoin.Error) and caught.value.origin == ("script.py", 2)


def test_a_script_can_probe_for_a_name(dialect):
    assert not hasattr(dialect("tvm"), "relax") and hasattr(dialect("tvm"), "tirx")


def test_a_project_keeps_its_own_impl_package(tmp_path):
    (tmp_path / "impl").mkdir()
    (tmp_path / "impl" / "mine.py").write_text("import te.lang.cce\nwhose = 'mine'")
    (tmp_path / "impl" / "xlogy.py").write_text("whose = 'my xlogy'")
    script = "from impl import mine, xlogy, xdivy\nprint(mine.whose, xlogy.whose, xdivy.xdivy.__name__)\nimport impl.no"
    (tmp_path / "main.py").write_text(script)
    done = adjoin_run(tmp_path / "main.py")
    assert done.stdout == "mine my xlogy xdivy\n" and done.stderr.endswith("No module named 'impl.no'\n")


# Checkouts


def checkout(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_adjoin_run_takes_an_impl_folder_from_its_sources(tmp_path):
    cube = """
import te.lang.cce as dsl
from te import tvm
from impl.util.names import KERNEL
def cube(x, y, kernel_name=KERNEL):
    a = tvm.placeholder(x["shape"], x["dtype"])
    b = dsl.vmul(dsl.vmul(a, a), a)
    dsl.cce_build_code(dsl.auto_schedule(b), {"name": kernel_name, "tensor_list": [a, b]})
"""
    script = """
import numpy as np, adjoin
from impl import cube, xlogy, xdivy
cube({"shape": (3,), "dtype": "float32"}, {})
adjoin.compat.kernel("cubed")(np.float32([1, -2, 3]), out := np.empty(3, "float32"))
print(out.tolist(), xlogy.whose, xdivy.xdivy.__name__)
"""
    files = {"__init__.py": "from .on_tik import on_tik\nfrom .cube import cube", "on_tik.py": "from te import tik"}
    files |= {"cube.py": cube, "xlogy.py": "whose = 'mine'", "util/names.py": "KERNEL = 'cubed'"}
    checkout(tmp_path / "vendor" / "impl", files)
    checkout(tmp_path, {"main.py": script})
    done = adjoin_run("--sources", "vendor", "main.py", cwd=tmp_path)
    assert done.stdout == "[1.0, -8.0, 27.0] mine xdivy\n", done.stderr


def test_a_checkouts_akg_operators_replace_ours_but_its_core_does_not(dialect, tmp_path):
    files = dict.fromkeys(("__init__.py", "autodiff.py", "utils/kernel_exec.py", "composite.py"), "raise SystemExit")
    files |= {"ops/math/add.py": "whose = 'theirs'", "utils/validation_check.py": "whose = 'theirs'"}
    compat.install(sources=[checkout(tmp_path / "akg", files).parent])
    assert dialect("akg.ops.math").add.whose == dialect("akg").utils.validation_check.whose == "theirs"
    assert callable(dialect("akg.utils.kernel_exec").op_build) and callable(dialect("akg.autodiff").differentiate)
    assert not hasattr(dialect("akg"), "composite")
    compat.uninstall()
    compat.install()
    assert callable(dialect("akg.ops.math").add) and not hasattr(dialect("akg.ops.math.add"), "whose")


def test_a_checkouts_topi_adds_what_ours_lacks(dialect, tmp_path):
    files = {
        "__init__.py": "from tvm._ffi import version\nfrom .math import *\nfrom .tuned import *\nfrom . import nn",
        "math.py": "from .. import te\nfrom .utils import two\ndef exp(x): pass\ndef twice(x): return two() * x",
        "tuned.py": "import tvm\ntvm.no_such_name\ndef tuned(x): pass",
        "utils.py": "def two(): return 2\ndef get_const_tuple(x): pass",
        "nn/__init__.py": "from .swish import *",
        "nn/swish.py": "def swish(x): return 'theirs'",
        "testing/__init__.py": "made = []",
    }
    compat.install(sources=[checkout(tmp_path / "tvm" / "topi", files).parents[1]])
    topi = dialect("tvm.topi")
    assert topi.twice(4) == 8 and topi.exp is adjoin.topi.exp and topi.utils.get_const_tuple([3]) == (3,)
    assert dialect("topi.nn.swish").swish is dialect("topi").nn.swish is dialect("akg").topi.nn.swish
    assert dialect("topi.testing") is topi.testing and topi.testing.made == []
    assert not hasattr(topi, "absent")
    with pytest.raises(ImportError, match=r"cannot import 'tvm.topi.tuned': .* does not have 'tvm.no_such_name'"):
        exec("from tvm.topi import tuned")


def test_sources_that_come_after_the_module_they_replace_are_refused(dialect, tmp_path):
    dialect("akg.ops")
    with pytest.raises(ImportError, match=r"before anything imports 'akg.ops'"):
        compat.install(sources=[checkout(tmp_path, {"akg/ops/__init__.py": ""})])


def test_a_source_without_a_library_is_refused(tmp_path):
    for sources, message in [([tmp_path], "holds one of akg"), (str(tmp_path), "list of folders"), ([3], "list of")]:
        with pytest.raises(adjoin.Error, match=message):
            compat.install(sources=sources)
    done = adjoin_run("--sources", tmp_path / "absent", __file__)
    assert done.returncode == 2 and "absent" in done.stderr and "Traceback" not in done.stderr


# adjoin run

SCRIPTS = {
    "surroundings": """
import atexit, pickle, sys
import neighbour
class Point: pass
def last_words():
    print(type(pickle.loads(pickle.dumps(Point()))).__name__)
atexit.register(last_words)
def annotated(x: int): pass
print(sys.argv, __name__, __file__, sys.path[0], __spec__, __package__, annotated.__annotations__, neighbour.x)
""",
    "status": "import sys; print('out'); sys.exit(7)",
    "message": "raise SystemExit('no luck')",
    "exception": "def f():\n    open('not there')\nf()",
    "syntax": "x = = 1",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_adjoin_run_is_like_python(name, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "script.py").write_text(SCRIPTS[name])
    (tmp_path / "folder" / "neighbour.py").write_text("x = 5")
    args = "folder/script.py", "--", "--help", "-v", "a b", "--version"
    got, want = adjoin_run(*args, cwd=tmp_path), python(*args, cwd=tmp_path)
    assert (got.returncode, got.stdout, got.stderr) == (want.returncode, want.stdout, want.stderr)
    assert (got.returncode == 0) == (name == "surroundings")


def test_adjoin_run_names_a_script_that_is_missing(tmp_path):
    done = adjoin_run("absent.py", cwd=tmp_path)
    assert done.returncode == 2 and "cannot open 'absent.py'" in done.stderr


@pytest.mark.parametrize(
    "name, arguments, says",
    [
        ("tvm_logistic_regression.py", ["150"], "After 150 steps"),
        ("tvm_lstm_scan.py", [], "The LSTM agrees with NumPy"),
        ("akg_gelu_gradient.py", [], "The gradient of GELU agrees with NumPy"),
        ("akg_max_gradient.py", [], "allocate data.local.UB: float32[4, 21]"),
        ("tbe_operator.py", [], "Both kernels agree with NumPy"),
    ],
)
def test_an_example_passes_its_own_checks(name, arguments, says):
    done = adjoin_run(EXAMPLES / name, *arguments)
    assert done.returncode == 0 and says in done.stdout, done.stderr
    # Each of the others builds for "cce" twice.
    assert done.stderr.count("No Ascend binary is made") == (0 if name.startswith("tvm") else 1)

"""Who is measured: how to build each contender's timing loop, and how to start its ranks."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent
CORES = 2

LOOPBACK = {
    "RINGLET_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
# An MPI allocates a temporary buffer in each large call. These keep the C library from giving it
# back to the kernel, which would have it faulted in again every time.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


class MissingError(Exception):
    """A contender is not installed; the message says what is lacking."""


@dataclass(frozen=True)
class Places:
    build: Path
    openmpi: Path | None
    mpich: Path | None
    python: str
    scratch: Path
    ranks: int = 2
    impi: Path | None = None
    baseline: Path | None = None  # the build folder of another version of Ringlet


@dataclass(frozen=True)
class Command:
    """Takes collectives and sizes as further arguments."""

    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    prepare: Callable[[Places], Command]
    only_all_reduce: bool = False
    only_two_ranks: bool = False
    least_bytes: int = 0


def output_of(words: list[str], variables: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            words, env=os.environ | (variables or {}), capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise MissingError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        lines = (done.stderr or done.stdout).strip().splitlines() or ["no message"]
        raise MissingError(f"{words[0]} failed: {lines[-1]}")
    return done.stdout


def compile_loop(compiler: str, library: str, program: Path, flags: list[str]) -> str:
    if not program.exists():
        sources = [str(BENCH / "loop.c"), str(BENCH / f"library_{library}.c")]
        # A packaged mpicc may name a compiler that is not installed.
        wrapped = {name: os.environ.get(name, c_compiler()) for name in ("OMPI_CC", "MPICH_CC")}
        output_of([compiler, "-std=c11", "-O3", *sources, "-o", str(program), *flags], wrapped)
    return str(program)


def c_compiler() -> str:
    return os.environ.get("CC", "cc").split()[-1]


def ringlet_command(places: Places) -> str:
    command = places.build / "src/cli/ringlet"
    if not command.exists():
        raise MissingError(f"{command} does not exist; build it, or give --build")
    return str(command)


def ringlet_run(places: Places) -> list[str]:
    return [ringlet_command(places), "run", "-n", str(places.ranks), "--bind", "core"]


def ringlet_loop(build: Path, program: Path) -> str:
    """Compiles the loop against the library in `build`, and the headers that it was built from."""
    folder = build / "src/api"
    if not (folder / "libringlet.so").exists():
        raise MissingError(f"{folder}/libringlet.so does not exist; build it")
    source = json.loads((build / "meson-info/meson-info.json").read_text())["directories"]["source"]
    flags = [f"-I{source}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lringlet"]
    return compile_loop(c_compiler(), "ringlet", program, flags)


def ringlet(memory: str, **variables: str) -> Callable[[Places], Command]:
    def prepare(places: Places) -> Command:
        launcher = ringlet_run(places)
        loop = ringlet_loop(places.build, places.scratch / "ringlet_loop")
        return Command([*launcher, loop, memory], variables)

    return prepare


def baseline(places: Places) -> Command:
    if not places.baseline:
        raise MissingError("give its build folder with --baseline")
    loop = ringlet_loop(places.baseline, places.scratch / "baseline_loop")
    return Command([*ringlet_run(places), loop, "ordinary"])


def build_for_mpi(name: str, prefix: Path | None, mark: str, scratch: Path) -> tuple[str, str]:
    """Gives the launcher and the loop. `mark` is in the launcher's version text."""
    folder = str(prefix / "bin") if prefix else None
    # Debian installs both MPIs side by side, under these suffixes.
    for suffix in (f".{name}", ""):
        compiler = shutil.which(f"mpicc{suffix}", path=folder)
        launcher = shutil.which(f"mpirun{suffix}", path=folder)
        if compiler and launcher and mark in output_of([launcher, "--version"]):
            flags = [f"-Wl,-rpath,{Path(compiler).parents[1]}/lib"]
            return launcher, compile_loop(compiler, "mpi", scratch / f"{name}_loop", flags)
    raise MissingError(f"not found in {folder or 'PATH'}; give its prefix with --{name}")


def openmpi(bind: str = "core:overload-allowed", **parameters: str) -> Callable[[Places], Command]:
    def prepare(places: Places) -> Command:
        launcher, loop = build_for_mpi("openmpi", places.openmpi, "Open MPI", places.scratch)
        if parameters["pml"] == "ucx":
            info = Path(launcher).with_name("ompi_info")
            if "pml: ucx" not in output_of([str(info)]):
                raise MissingError("this Open MPI was built without UCX")
        options = ["--allow-run-as-root", "-n", str(places.ranks)]
        options += ["--map-by", "core:oversubscribe", "--bind-to", bind]
        variables = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
        variables["OMPI_MCA_mpi_yield_when_idle"] = str(int(places.ranks > CORES))
        return Command([launcher, *options, loop, "ordinary"], KEEP_HEAP | variables)

    return prepare


def mpich(*, through_ucx: bool) -> Callable[[Places], Command]:
    def prepare(places: Places) -> Command:
        launcher, loop = build_for_mpi("mpich", places.mpich, "HYDRA", places.scratch)
        variables = {}
        if through_ucx:
            if "ch4:ucx" not in output_of([str(Path(launcher).with_name("mpichversion"))]):
                raise MissingError("this MPICH was built without UCX")
            variables["MPIR_CVAR_NOLOCAL"] = "1"  # leaves ranks of one host to UCX too
        local = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
        words = [launcher, *local, "-n", str(places.ranks), "-bind-to", "core", loop, "ordinary"]
        return Command(words, KEEP_HEAP | variables)

    return prepare


def intel_mpi(places: Places) -> Command:
    if not places.impi:
        raise MissingError("give its prefix with --impi")
    folder = places.impi / "lib"
    flags = [f"-I{places.impi}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmpi"]
    loop = compile_loop(c_compiler(), "mpi", places.scratch / "impi_loop", flags)
    launcher = [str(places.impi / "bin/mpiexec.hydra"), "-bootstrap", "fork", "-iface", "lo"]
    local = ["-localhost", "127.0.0.1", "-hosts", "127.0.0.1", "-n", str(places.ranks)]
    variables = {"I_MPI_ROOT": str(places.impi), "I_MPI_FABRICS": "shm", "I_MPI_PIN_DOMAIN": "core"}
    return Command([*launcher, *local, loop, "ordinary"], KEEP_HEAP | variables)


def torch(backend: str) -> Callable[[Places], Command]:
    def prepare(places: Places) -> Command:
        for package in ["torch", "ringlet"] if backend == "ringlet" else ["torch"]:
            find = f"import importlib.util as util; print(bool(util.find_spec({package!r})))"
            if output_of([places.python, "-c", find]).strip() != "True":
                raise MissingError(f"{places.python} has no package {package}; give --python")
        words = [*ringlet_run(places), places.python, str(BENCH / "torch_loop.py"), backend]
        return Command(words, {"OMP_NUM_THREADS": "1"})

    return prepare


def bare(letter: str, memory: str, title: str, least_bytes: int = 64 << 10) -> Contender:
    def prepare(places: Places) -> Command:
        loop = compile_loop(c_compiler(), "bare", places.scratch / "bare_loop", ["-march=native"])
        return Command([loop, memory], {"BARE_LOOP": letter})

    name = f"bare-{letter.lower()}"
    return Contender(name, f"Bare loop {letter}: {title}", prepare, True, True, least_bytes)


OPENMPI_UCX = openmpi(pml="ucx", btl="self", pml_ucx_tls="any", pml_ucx_devices="any")
OPENMPI_TCP = openmpi(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo")
RINGLET_TCP = ringlet("ordinary", RINGLET_TRANSPORTS="tcp")

CONTENDERS = [
    Contender("ringlet", "Ringlet, ordinary buffers", ringlet("ordinary")),
    Contender("baseline", "Ringlet, the baseline build", baseline),
    Contender("ringlet-mappable", "Ringlet, mappable buffers", ringlet("library"), True),
    Contender("openmpi", "Open MPI, shared memory", openmpi(pml="ob1", btl="self,vader")),
    Contender("openmpi-unbound", "Open MPI, unbound", openmpi("none", pml="ob1", btl="self,vader")),
    Contender("openmpi-ucx", "Open MPI on UCX", OPENMPI_UCX),
    # MPICH never yields its core, whatever its settings, so a crowded hop takes a time slice.
    Contender("mpich", "MPICH, shared memory", mpich(through_ucx=False), only_two_ranks=True),
    Contender("mpich-ucx", "MPICH on UCX", mpich(through_ucx=True), only_two_ranks=True),
    Contender("impi", "Intel MPI, shared memory", intel_mpi, only_two_ranks=True),
    bare("A", "ordinary", "one shot through slots", 0),
    bare("B", "ordinary", "halves through slots"),
    bare("C", "library", "halves, reading the peer"),
    bare("D", "library", "halves, reading and writing the peer"),
    Contender("ringlet-tcp", "Ringlet, TCP", RINGLET_TCP, True, True),
    Contender("openmpi-tcp", "Open MPI, TCP", OPENMPI_TCP, True, True),
    Contender("torch-ringlet", "torch.distributed over Ringlet", torch("ringlet"), False, True),
    Contender("torch-gloo", "torch.distributed over Gloo", torch("gloo"), False, True),
]

"""``python -m tests.fuzz [TARGET...] [--seconds N]``: damaged input for all that the package reads.

Each target starts from the stored samples or from a provider's replies. An input that finds a
fault is saved in ``build/fuzz``, and ``--input FILE`` runs one target on it again.
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import sys
import tempfile
from pathlib import Path

import atheris

RESULTS = Path(__file__).resolve().parents[2] / "build/fuzz"
# The fuzzer is guided by the branches of these. Instrumenting all of the package takes much longer.
READERS = ("_files", "_history", "_journal", "_llm", "_log", "_replay")
LONGEST_INPUT_SECONDS = 30
MOST_MEGABYTES = 1500


def import_readers():
    """Import and instrument them once, for all targets."""
    packages = [f"sfa_logging.{name}" for name in READERS]
    with atheris.instrument_imports(include=packages):
        for name in packages:
            package = importlib.import_module(name)
            for module in pkgutil.walk_packages(package.__path__, f"{name}."):
                importlib.import_module(module.name)


def fuzz(name, target, seconds, folder):
    """Run libFuzzer, which ends this process. It saves an input that hangs or takes all memory."""
    from tests.fuzz.mutation import mutate
    from tests.fuzz.watch import FaultWatch

    corpus = RESULTS / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    watch = FaultWatch(target, folder, RESULTS / name)
    seeds = target.seeds()
    accepted = sum(map(watch.run, seeds))
    print(f"{accepted} of {len(seeds)} seeds are accepted", flush=True)
    assert accepted >= len(seeds) / 2, "the target would test only how input is refused"
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": LONGEST_INPUT_SECONDS,
        "report_slow_units": LONGEST_INPUT_SECONDS,
        "rss_limit_mb": MOST_MEGABYTES,
        "max_len": 100_000,
        "artifact_prefix": f"{RESULTS / name}/fault-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    flags = [f"-{option}={value}" for option, value in options.items()]

    def run(data):
        watch.run(data)

    atheris.Setup([name, *flags, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all")
    parser.add_argument("--seconds", type=int, default=45, help="for each target")
    parser.add_argument("--input", type=Path, nargs="+", metavar="FILE", help="run only these")
    return parser.parse_args()


def main():
    args = parse_arguments()
    if not args.input:
        import_readers()
    from tests.fuzz import stored, traffic
    from tests.fuzz.watch import FaultWatch

    targets = stored.TARGETS | traffic.TARGETS
    names = args.targets or list(targets)
    if not targets.keys() >= set(names) or (args.input and len(names) > 1):
        sys.exit(f"The targets are {', '.join(targets)}. --input needs exactly one of them.")
    if args.input:
        inputs = [path.read_bytes() for path in args.input]
        with tempfile.TemporaryDirectory() as folder:
            watch = FaultWatch(targets[names[0]], Path(folder), RESULTS / names[0])
            for data in inputs:
                watch.run(data)
        return int(bool(watch.places))

    faults = []
    for name in names:
        print(f"Fuzzing {name}", flush=True)
        for earlier in (RESULTS / name).glob("fault-*"):
            earlier.unlink()
        with tempfile.TemporaryDirectory() as folder:
            arguments = name, targets[name], args.seconds, Path(folder)
            process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
            process.start()
            process.join()
        faults += (RESULTS / name).glob("fault-*")
        if process.exitcode:
            faults.append(f"{name} ended with the status {process.exitcode}")
    print(*faults, f"{len(names)} targets: {len(faults)} faults", sep="\n")
    return int(bool(faults))


sys.exit(main())

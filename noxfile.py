"""The project's checks. Plain `nox` runs all but `generate`, `ops`, `benchmarks` and `chaos`."""

from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

PYPROJECT = nox.project.load_toml("pyproject.toml")


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PYPROJECT, name)


def install_wheel(session: nox.Session, *requirements: str) -> None:
    """Builds the wheel and installs it with TensorFlow, so that what ships is what runs."""
    folder = Path(session.create_tmp())
    for old in folder.glob("*.whl"):
        old.unlink()
    session.install("hatchling")
    session.run("hatchling", "build", "--target=wheel", f"--directory={folder}")
    (wheel,) = folder.glob("*.whl")
    # uv leaves bytecode out by default, which multiplies the start-up time of every worker.
    session.install(f"{wheel}[local]", *requirements, env={"UV_COMPILE_BYTECODE": "1"})


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check types."""
    session.install("-e", ".", *group("types"))
    session.run("mypy")


@nox.session
def layers(session: nox.Session) -> None:
    """Check that imports point down, and that the client never imports TensorFlow."""
    session.install("-e", ".", *group("layers"))
    session.run("lint-imports")


@nox.session
def generated(session: nox.Session) -> None:
    """Fail if regenerating the messages and stubs would change them."""
    session.install(*group("generate"))
    session.run("python", "tools/generate_proto.py", "--check")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests on the built wheel. Arguments after `--` go to pytest."""
    install_wheel(session, *group("test"))
    session.run("pytest", *session.posargs)


@nox.session(default=False)
def generate(session: nox.Session) -> None:
    """Regenerate the messages and stubs from proto/."""
    session.install(*group("generate"))
    session.run("python", "tools/generate_proto.py")


@nox.session(default=False)
def ops(session: nox.Session) -> None:
    """Regenerate the op table from TensorFlow's registry."""
    session.install("-e", ".[local]")
    session.run("python", "tools/generate_ops.py")


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Time tfclient against its peers. Arguments after `--` go to the benchmarks."""
    install_wheel(session, *group("benchmarks"))
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Run 10,000 steps under injected faults."""
    install_wheel(session, *group("test"))
    session.run("pytest", "tests/test_chaos.py", "--chaos-steps=10000", *session.posargs)

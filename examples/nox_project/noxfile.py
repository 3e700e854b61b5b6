"""A project that tests its graph on real workers. Run `nox` in this folder."""

from pathlib import Path

import nox

# In your own project, this is the path or git URL of your copy of tfclient.
TFCLIENT = Path(__file__).resolve().parents[2]


@nox.session(venv_backend="uv|virtualenv")
def tests(session: nox.Session) -> None:
    session.install(f"{TFCLIENT}[local]", "pytest", "pytest-asyncio")
    session.run("pytest", *session.posargs)

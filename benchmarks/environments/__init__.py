"""Peers that can't share flocktune's environment. Each has its own, in the repository's root, and is driven by a pipe.

    python3.12 -m venv .venv-smac && .venv-smac/bin/pip install -r requirements/smac.txt
    python3.12 -m venv .venv-dehb && .venv-dehb/bin/pip install -r requirements/dehb.txt
    python3.11 -m venv .venv-syne-tune && .venv-syne-tune/bin/pip install -r requirements/syne-tune.txt

Only `remote.py` runs beside flocktune. The other modules run in those environments, so they keep to Python 3.11.
"""

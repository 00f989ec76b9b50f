"""What a submitted job runs on the cluster's head."""

import json
import os
from contextlib import suppress
from pathlib import Path

from flocktune.cluster.ray_internals import keep_files_from_workers
from flocktune.orchestrator.cli.foreground import run_in_foreground
from flocktune.orchestrator.cli.media_commands import run_extraction
from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.remote.order import ANSWER_MARK, QUESTIONS, Order
from flocktune.orchestrator.storage.run_folder import CLUSTER_HOME, RunFolder
from flocktune.trainer.errors import InputError


def carry_out(order: Order) -> None:
    config = Path(order.config).absolute() if order.config else None
    shipped = {Path(original): Path(name).absolute() for original, name in order.shipped.items()}
    keep_files_from_workers()
    # Ray deletes the job's own folder, and a default MLflow store would go with it.
    with suppress(OSError):
        (home := CLUSTER_HOME.expanduser()).mkdir(exist_ok=True)
        os.chdir(home)
    if order.kind == "extract":
        run_extraction(**order.options)
    elif order.kind in QUESTIONS:
        try:
            answer = _answer(order, config, shipped)
        except (InputError, OSError) as error:
            answer = {"refusal": redact(str(error))}
        print(f"\n{ANSWER_MARK}{json.dumps(answer)}", flush=True)
    else:
        run_in_foreground(order.kind, config, order.run_dir, order.options, may_resume=True, submitted=shipped)


def _answer(order: Order, config: Path | None, shipped: dict[Path, Path]) -> Json:
    assert order.run_dir
    if order.kind == "locate":
        return {"run_dir": str(RunFolder(order.run_dir).path)}
    if order.kind == "status":
        from flocktune.orchestrator.analysis.experiment_summary import status_of

        return dict(status_of(order.run_dir))
    from flocktune.orchestrator.remote.doctor import check_cluster
    from flocktune.orchestrator.storage.shipped import resolver_with

    return check_cluster(config, str(RunFolder(order.run_dir).path), resolver=resolver_with(shipped))

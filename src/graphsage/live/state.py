"""Opening a server's state directory, rebuilding the graph from it, and compacting it."""

from pathlib import Path

from graphsage.config import ColumnRoles
from graphsage.data.checksum import compute_cell_digest
from graphsage.data.dataset import Dataset
from graphsage.data.stored import restore_input_columns
from graphsage.data.table_source import TableSource
from graphsage.errors import InputError
from graphsage.io.state_snapshot import Snapshot, list_tables
from graphsage.io.update_log import (
    UpdateLog,
    create_state_directory,
    is_state_directory,
    read_stored_state,
    report_state_corruption,
)
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import deserialize_change
from graphsage.live.session import LiveSession
from graphsage.model.fitted_model import FittedModel
from graphsage.tasks.node_vocabulary import compute_fingerprint

_RESTART_REMEDY = "Give the tables that it started from, or none; or choose a new directory for `state`."


def open_update_log(directory: Path, dataset: Dataset | None) -> UpdateLog:
    """Lock the state in `directory` for updates, and first create it from `dataset` if there is none.

    An existing state must have started from the cells of `dataset`, in any order, unless that is None.
    """
    if dataset is None:
        if not is_state_directory(directory):
            raise InputError(f"There is no server's state in {directory}. To start one, give the graph's tables too.")
        return UpdateLog(directory)

    snapshot = _build_snapshot(ChangeLog(restore_input_columns(dataset)))
    fingerprint = compute_fingerprint(dataset)
    if not is_state_directory(directory):
        create_state_directory(directory, snapshot, fingerprint=fingerprint)
        return UpdateLog(directory)

    update_log = UpdateLog(directory)
    if update_log.manifest.fingerprint != fingerprint:
        update_log.close()
        raise InputError(f"The state in {directory} was made for another graph. {_RESTART_REMEDY}")
    if update_log.manifest.cell_digest != compute_cell_digest(list_tables(snapshot.tables)):
        update_log.close()
        raise InputError(
            f"The tables have other cells or columns than those that the state in {directory} started from, and the "
            f"graph comes from the state. Send edits to /update. {_RESTART_REMEDY}"
        )
    return update_log


def replay_updates(directory: Path) -> ChangeLog:
    """Return the snapshot of the state in `directory` with all later updates. A server may be using it."""
    with report_state_corruption(directory):
        snapshot, serialized_changes = read_stored_state(directory)
        dataset = TableSource(snapshot.tables, snapshot.roles).dataset
        change_log = ChangeLog(dataset, integer_id_types=snapshot.integer_id_types)
        for serialized_change in serialized_changes:
            change_log.apply_change(deserialize_change(serialized_change))
    return change_log


def read_state(directory: Path, roles: ColumnRoles | None = None) -> TableSource:
    """Return the graph after the last update in `directory`. The roles set in `roles` override the stored ones."""
    return replay_updates(directory).build_source(roles)


def resume_session(model: FittedModel, update_log: UpdateLog) -> LiveSession:
    """Start a session on the graph after the last update in `update_log`."""
    change_log = replay_updates(update_log.directory)
    session = LiveSession(model, change_log.build_source(), integer_id_types=change_log.integer_id_types)
    # A model may read the tables with other node types. Its updates would then not apply to the stored snapshot.
    if session.base_dataset.edges.keys() != change_log.base.edges.keys():
        compact_state(session, update_log)
    return session


def compact_state(session: LiveSession, update_log: UpdateLog) -> None:
    """Replace the stored snapshot and updates with the graph of `session`, which may receive updates meanwhile.

    Only one compaction of `update_log` may run at a time.
    """
    with session.lock:  # An update is logged and applied under this lock, so both values describe the same graph.
        change_log = session.copy_change_log()
        last_update_number = update_log.find_last_update_number()
    update_log.replace_snapshot(_build_snapshot(change_log), last_update_number=last_update_number)


def _build_snapshot(change_log: ChangeLog) -> Snapshot:
    return Snapshot(change_log.build_tables(), change_log.base.roles, change_log.integer_id_types)

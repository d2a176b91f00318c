"""List the paid runs in the ledger, show or cancel one's tasks, or analyse its record again."""

import argparse
from dataclasses import asdict
from pathlib import Path

from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)
    parser.set_defaults(action=_list)
    actions = parser.add_subparsers(metavar="ACTION")
    for name, action, summary in (
        ("list", _list, "list the runs (the default)"),
        ("show", _show, "list a run's tasks, with their ARNs and why any failed"),
        ("cancel", _cancel, "cancel a run's queued tasks; it can still be resumed"),
        ("analyse", _analyse, "write exact, raw and mitigated values from a record, offline"),
    ):
        command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if action is _analyse:
            command.add_argument("run", metavar="RUN", help="a run's id, or a record's file")
            command.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
            continue
        if action is not _list:
            command.add_argument("run", metavar="RUN", help="a run's id")
        # Suppressed, so that `runs --json list` is not overruled by this parser's default.
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _list(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.cost.money import dollars

    ledger = Ledger()
    runs = [log.summary() for log in ledger.runs()]
    columns = ("run", "device", "status", "tasks", "queued")
    if args.json:
        print_json(runs)
    elif runs:
        rows = ([*(run[name] for name in columns), dollars(run["cost"])] for run in runs)
        print_table([*columns, "cost"], rows)
    else:
        note(f"There are no paid runs in {ledger.home}.")


def _show(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.cost.money import dollars

    log = Ledger().run(args.run)
    if args.json:
        tasks = {place: asdict(task) for place, task in log.tasks.items()}
        print_json({**log.summary(), "folder": log.folder, "entries": tasks})
        return
    print_table(
        ["task", "state", "shots", "cost", "ARN", "reason"],
        (
            [place, task.state, f"{task.shots:,}", dollars(task.cost), task.arn, task.reason]
            for place, task in log.tasks.items()
        ),
    )
    note(f"Run {log.id} is {log.status}. Its files are in {log.folder}.")


def _cancel(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.cost.money import dollars

    log = Ledger().run(args.run)
    before = len(log.places("CANCELLED"))

    from braket_evqkan.cost.paid_run import cancel_run

    cancel_run(log)
    cancelled, queued = len(log.places("CANCELLED")) - before, len(log.places("SENT"))
    if args.json:
        print_json({**log.summary(), "cancelled": cancelled})
        return
    print(f"Tasks cancelled: {cancelled}. Run {log.id} has cost {dollars(log.spent)}.")
    if queued:
        note(
            f"Tasks that AWS has not stopped yet: {queued}. They still count; "
            "run this again to settle them."
        )


def _analyse(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.estimators.records import analyse_record
    from braket_evqkan.tables import check_table_output, write_table

    record = Path(args.run)
    if not record.is_file():
        record = Ledger().run(args.run).record_path
        if not record.exists():
            raise InputError(
                f"Run {args.run} has no record of predictions. A training run has none, a job's "
                "comes with `evqkan job result`, and an unfinished run must be resumed first."
            )
    if args.output:
        check_table_output(args.output, [record])
    result = analyse_record(record)
    for remark in result.notes:
        note(remark)
    write_table(result.comparison(), args.output)

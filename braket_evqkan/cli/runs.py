"""List the paid runs in the ledger; show, cancel or abandon one, or analyse its record again."""

import argparse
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
        ("abandon", _abandon, "cancel a run's queued tasks, and let other work use its device"),
        ("analyse", _analyse, "write exact, raw and mitigated values from a record, offline"),
    ):
        command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if action is _analyse:
            command.add_argument("run", metavar="RUN", help="a run's id, or a record's file")
            command.add_argument(
                "-o",
                "--output",
                metavar="FILE",
                help="write the table to this file, not to standard output",
            )
            continue
        if action is not _list:
            command.add_argument("run", metavar="RUN", help="a run's id, as evqkan runs lists it")
        # Suppressed, so that `runs --json list` is not overruled by this parser's default.
        command.add_argument(
            "--json",
            action="store_true",
            default=argparse.SUPPRESS,
            help="print the figures as JSON",
        )


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _list(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger, require_whole
    from braket_evqkan.money import dollars

    ledger = Ledger()
    runs = ledger.summaries()
    if args.json:
        print_json([run.to_json() for run in runs])
    elif runs:
        rows = ([r.run, r.device, r.status, r.tasks, r.queued, dollars(r.cost)] for r in runs)
        print_table(["run", "device", "status", "tasks", "queued", "cost"], rows)
    else:
        note(f"There are no paid runs in {ledger.home}.")
    require_whole(runs)


def _show(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger, require_whole
    from braket_evqkan.money import dollars

    log = Ledger().run(args.run)
    summary = log.summary()
    if args.json:
        tasks = {place: task.model_dump(mode="json") for place, task in log.tasks.items()}
        print_json({**summary.to_json(), "folder": log.folder, "entries": tasks})
    else:
        print_table(
            ["task", "state", "shots", "cost", "ARN", "reason"],
            (
                [place, task.state, f"{task.shots:,}", dollars(task.cost), task.arn, task.reason]
                for place, task in log.tasks.items()
            ),
        )
        note(f"Run {log.id} is {summary.status}. Its files are in {log.folder}.")
    require_whole([summary])


def _abandon(args: argparse.Namespace) -> None:
    _cancel(args, abandon=True)


def _cancel(args: argparse.Namespace, abandon: bool = False) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.money import dollars

    log = Ledger().run(args.run)
    before = len(log.places("CANCELLED"))

    from braket_evqkan.cost.bookkeeper import cancel_run, open_tasks_report

    if not log.header.job:
        cancel_run(log, abandon)
    elif abandon:
        from braket_evqkan.jobs import open_job

        open_job(log.id).abandon()
    else:
        raise InputError(f"Run {log.id} is a job: use `evqkan job cancel {log.id}`.")
    cancelled = len(log.refresh().places("CANCELLED")) - before
    if args.json:
        print_json({**log.summary().to_json(), "cancelled": cancelled})
    else:
        fate = "is abandoned, and " if abandon else ""
        print(f"Tasks cancelled: {cancelled}. Run {log.id} {fate}has cost {dollars(log.spent)}.")
    if left := open_tasks_report(log):
        command = f"evqkan {'job' if log.header.job else 'runs'} cancel {log.id}"
        note("\n".join([*left, f"To settle them later: {command}"]))
    if log.damage:
        note(log.damage)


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
                "comes with `evqkan job result`, a study's are in its folder, and an unfinished "
                "run must be resumed first."
            )
    if args.output:
        check_table_output(args.output, [record])
    result = analyse_record(record)
    for remark in result.notes:
        note(remark)
    write_table(result.comparison(), args.output)

"""Run prediction or training as a Hybrid Job on Amazon Braket, under one cap for all it costs."""

import argparse
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braket_evqkan.cli.options import (
    INSTANCE,
    PAYING,
    PRICING,
    RUNNING,
    TRAINING,
    add_flags,
    read_examples,
    tune_keywords,
    typed_options,
)
from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    add_columns_option,
    add_table_options,
    read_rows,
    source_file,
)
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.files import check_output

if TYPE_CHECKING:
    from braket_evqkan.jobs import Job, JobSpec, JobStatus


FOLLOW_SECONDS = 10
JOB_HELP = "a job's id, or its name or ARN on AWS"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    commands = {}
    for name, action, summary in (
        ("submit", _submit, "start a job that predicts or, with --train, trains"),
        ("status", _status, "show a job's state and cost, or list all jobs"),
        ("logs", _logs, "print what a job has printed, metrics included"),
        ("result", _result, "wait for a job, and write its predictions or its model"),
        ("cancel", _cancel, "stop a job and cancel its queued tasks; it can be resumed"),
        ("resume", _resume, "continue a stopped job without paying for any circuit twice"),
    ):
        command = commands[name] = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if name != "submit":
            optional = "?" if name == "status" else None
            command.add_argument("job", metavar="JOB", nargs=optional, help=JOB_HELP)
        if name != "logs":
            add_json_option(command)
    add_submit_arguments(commands["submit"])
    commands["logs"].add_argument(
        "--follow", action="store_true", help="keep printing new lines until the job has ended"
    )
    commands["result"].add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the result to this file; without it, predictions go to standard output",
    )
    add_record_option(commands["result"])
    resume = commands["resume"]
    terms = [*PRICING, "max_cost", "budget", *INSTANCE]
    add_flags(resume, terms, ["debias"], max_cost="a new cap, for all attempts together")
    resume.add_argument(
        "--no-reservation",
        action="store_true",
        help="leave the reservation, and go on at on-demand prices",
    )


def run(args: argparse.Namespace) -> int | None:
    return args.action(args)


def _submit(args: argparse.Namespace) -> int:
    spec = describe(args)
    if args.dry_run:
        preview = spec.preview()
        print_json(preview.to_json()) if args.json else print(preview)
        return 0
    job = spec.run_locally() if args.local else spec.submit()
    if args.output:
        return _deliver(job, args)
    _show_id(job, args)
    return 0


def _status(args: argparse.Namespace) -> None:
    from braket_evqkan.jobs import list_jobs, open_job
    from braket_evqkan.money import dollars

    if args.job is not None:
        return _show(open_job(args.job).status(), args)
    found, failures = [], []
    for job in list_jobs():
        try:
            found.append(job.status())
        except EVQKANError as error:  # One job in another account must not hide the others.
            failures.append(f"Job {job.id} could not be read: {error}")
    if args.json:
        print_json([status.to_json() for status in found])
    elif found:
        rows = ([s.id, s.kind, s.device, s.state, dollars(s.cost), dollars(s.held)] for s in found)
        print_table(["job", "kind", "device", "state", "cost", "held"], rows)
    elif not failures:
        note("There are no jobs yet.")
    if failures:
        raise EVQKANError("\n".join(failures))


def _logs(args: argparse.Namespace) -> None:
    from braket_evqkan.jobs import open_job

    job, shown = open_job(args.job), 0
    while True:
        last_look = not args.follow or job.status().state not in ("QUEUED", "RUNNING", "CANCELLING")
        text = job.logs()
        print(text[shown:], end="", flush=True)
        shown = len(text)
        if last_look:
            break
        time.sleep(FOLLOW_SECONDS)
    if not shown:
        note(f"Job {job.id} has printed nothing so far.")


def _result(args: argparse.Namespace) -> int:
    from braket_evqkan.jobs import open_job

    job = open_job(args.job)
    if args.output in (None, "-") and (job.kind == "training" or args.json):
        what = "the model" if job.kind == "training" else "the predictions, beside --json"
        raise InputError(f"Name a file for {what} with -o.")
    check_targets(args, job.kind == "training")
    return _deliver(job, args)


def _cancel(args: argparse.Namespace) -> None:
    from braket_evqkan.jobs import open_job

    _show(open_job(args.job).cancel(), args)


def _resume(args: argparse.Namespace) -> None:
    from braket_evqkan.jobs import open_job

    if args.debias:
        raise InputError("A job keeps its debiasing, or the lack of it. Leave out --debias.")
    changes: dict[str, Any] = {"reservation_arn": None} if args.no_reservation else {}
    job = open_job(args.job).resume(**changes | typed_options(args, PAYING + INSTANCE))
    _show_id(job, args)


def _deliver(job: "Job", args: argparse.Namespace) -> int:
    from braket_evqkan.tables import write_table

    if not (status := job.status()).ended:
        note(f"Job {job.id} is {status.state}. Waiting for it; Ctrl-C leaves it running.")
    result = job.result()
    returned: Any = result.model if job.kind == "training" else result.predictions
    if returned is None:
        raise EVQKANError(
            f"The job's script saved no {'model' if job.kind == 'training' else 'predictions'}. "
            f"What it wrote is in {result.folder}."
        )
    if job.kind == "training":
        returned.save(args.output)
    else:
        write_table(returned, args.output)
    if args.record:
        if not result.record_path:
            raise EVQKANError(
                f"Job {job.id} kept no record, so only its predictions were written. A record "
                "needs shots, and a script must pass record=job.record to run."
            )
        shutil.copyfile(result.record_path, args.record)
    if args.json:
        files = {"output": args.output, "folder": result.folder, "record": result.record_path}
        print_json(result.status.to_json() | files | {"notes": result.notes})
    else:
        if not getattr(args, "local", False):  # A local job has just printed them.
            for remark in result.notes:
                note(remark)
        note(f"{result.status}\nAll of its files are in {result.folder}.")
    return 0 if result.reliable else 1


def _show(status: "JobStatus", args: argparse.Namespace) -> None:
    return print_json(status.to_json()) if args.json else print(status)


def _show_id(job: "Job", args: argparse.Namespace) -> None:
    if args.json:
        return print_json({"id": job.id, "kind": job.kind})
    print(job.id)
    note(f"Next: evqkan job status {job.id}, or evqkan job result {job.id} -o FILE")


def add_submit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--train", action="store_true", help="train the model from shots, as evqkan tune does"
    )
    parser.add_argument(
        "--from-scratch",
        action="store_true",
        help="train a new model with MODEL's settings and target",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="wait for the job, and write its result to this file"
    )
    add_record_option(parser)
    add_columns_option(parser, "--keep", "copy this column, such as an ID, to the predictions")
    parser.add_argument(
        "--script", metavar="FILE", help="run this Python file's main(job) as the job"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--dry-run",
        action="store_true",
        help="show the price and send nothing; with --json, the whole request to AWS too",
    )
    how.add_argument(
        "--local", action="store_true", help="run the job on this computer, with no AWS"
    )
    add_flags(parser, RUNNING + TRAINING + INSTANCE)
    add_table_options(parser)


def add_record_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--record",
        metavar="FILE",
        help="also write a prediction's counts to this file, for plot, report and runs analyse",
    )


def check_targets(
    args: argparse.Namespace, training: bool, inputs: Sequence[str | None] = ()
) -> None:
    from braket_evqkan.tables import check_table_output

    if args.output is not None:
        (check_output if training else check_table_output)(args.output, inputs)
    if args.record is not None:
        if training:
            raise InputError("--record is for predictions, and a training job returns a model.")
        check_output(args.record, inputs)
        if args.output and Path(args.record).resolve() == Path(args.output).resolve():
            raise InputError("--record and --output name the same file. Choose two.")


def describe(args: argparse.Namespace) -> "JobSpec":
    training, optimizer = args.train or args.from_scratch, typed_options(args, TRAINING)
    if optimizer and not training:
        flag = next(iter(optimizer)).replace("_", "-")
        raise InputError(f"--{flag} is for training. Add --train, or leave it out.")
    if training and args.keep:
        raise InputError("--keep is for predictions, and a training job returns a model.")
    if args.record and not args.output:
        raise InputError("--record needs -o, or else give it to `evqkan job result` later.")
    if args.output == "-" and (training or args.json):
        raise InputError("Standard output cannot take this result. Name a file with -o.")

    from braket_evqkan.devices.profile import emulated_file

    inputs = [args.model, source_file(args.data), args.script, emulated_file(args.device)]
    check_targets(args, training, inputs)

    from sklearn.base import clone

    from braket_evqkan.estimators.loading import load_evqkan
    from braket_evqkan.jobs import prediction_job, training_job

    model = load_evqkan(args.model)
    keywords = tune_keywords(args) if training else typed_options(args, RUNNING)
    keywords |= typed_options(args, INSTANCE) | {"script": args.script}
    if not training:
        table = read_rows(args.data, args, text=args.keep, schema=model.schema_)
        return prediction_job(model, table, keep=args.keep, **keywords)
    X, y = read_examples(model, args.data, args)
    return training_job(clone(model) if args.from_scratch else model, X, y, **keywords)

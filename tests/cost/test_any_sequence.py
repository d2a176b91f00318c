"""Any sequence of commands, kills and faults keeps the bill in bounds, and buys nothing twice."""

import os
import shutil
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import count
from random import Random
from unittest.mock import patch

import numpy as np
import pandas as pd
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from braket_evqkan import EVQKANRegressor, estimate_cost
from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.journal import Journal
from tests.fake_aws.circuits import parse
from tests.fake_aws.rules import RIGETTI, AwsError
from tests.fake_aws.service import Failure

# A longer search: SEQUENCES=300 pytest tests/cost/test_any_sequence.py
SEQUENCES = int(os.environ.get("SEQUENCES", "10"))
STEPS = 10
WORKS = ("first", "second")
WORDINGS = (
    ["--device", "rigetti"],
    ["--device", "Rigetti", "--shots", "1000"],
    ["--device", RIGETTI, "--synthesis", "split", "--seed", "0"],
)
FAULTS = ("failed", "part", "gone", "cut", "forgotten", "no reply", "throttled", "price", "coupler")
COPIES = 2


class Killed(BaseException):
    """Nothing in the package catches it, so nothing more is written."""


class Project:
    """A model, two tables, and the circuits that an undisturbed run of each one buys."""

    def __init__(self, servers, folder):
        self.servers, self.folder = servers, folder
        table = pd.DataFrame({"a": np.linspace(0, 1, 20)})
        model = EVQKANRegressor(n_qubits=2, n_splines=4, max_iter=10).fit(table, table.a**2)
        model.save(folder / "model.json")
        self.exact, self.circuits = {}, {}
        for work, rows in zip(WORKS, (table[3:6], table[12:15]), strict=True):
            rows.to_csv(folder / f"{work}.csv", index=False)
            self.exact[work] = model.predict(rows)
            self.estimate = estimate_cost(model, rows, "rigetti", copies=COPIES).total
            aws = self.reset()
            assert self.predict(work, *WORDINGS[0], "--max-cost", self.estimate) == 0
            self.circuits[work] = Counter(
                p["source"] for t in aws.tasks.values() for p in t.programs
            )

    def reset(self):
        shutil.rmtree(Ledger().home)
        Ledger().home.mkdir()
        return self.servers.reset()

    def predict(self, work, *options):
        output = self.folder / "out.csv"
        files = [self.folder / "model.json", self.folder / f"{work}.csv", "-o", output]
        code = main([*map(str, ["predict", *files, "--copies", COPIES, *options])])
        if code == 0:
            written = pd.read_csv(output)
            assert (abs(written.prediction - self.exact[work]) < 6 * written.stderr + 1e-9).all()
        return code


class User:
    """Takes steps at random: Hypothesis's own choices are too plain to meet the rare faults."""

    def __init__(self, project, seed):
        self.project, self.aws, self.random = project, project.reset(), Random(seed)
        Ledger().budget = self.budget = self.random.choice([2, 4, 40]) * project.estimate
        self.aws.search_lag = self.random.choice([0, 600, 600])
        self.aws.on_create = self.created
        self.aws.route("GET", "/quantum-task/(.+)", self.get_task)
        self.pending, self.lost, self.works = [], set(), {}
        self.allowed = Counter(WORKS)
        self.recalibrated = False

    def created(self, task):
        if self.pending and self.pending[0] in ("gone", "cut"):
            self.lose(task, self.pending.pop(0))

    def lose(self, task, how):
        if task.status == "COMPLETED" and task.arn not in self.lost:
            self.lost.add(task.arn)
            task.forgotten = how == "forgotten"
            if not task.forgotten:
                self.aws.spoil_result(task, how)

    def get_task(self, call, arn):
        """The device changes while a run waits for a result."""
        device = self.aws.devices[RIGETTI]
        if self.pending and self.pending[0] == "forgotten":
            # Not sooner: a task that AWS never once showed is the same as none to any client.
            self.lose(self.aws.tasks[arn], self.pending.pop(0))
        elif self.pending and self.pending[0] == "price":
            self.pending.pop(0)
            device.rate = str(2 * Decimal(device.rate))
        elif self.pending and self.pending[0] == "coupler":
            self.pending.pop(0)
            gates = [
                g
                for program in self.aws.tasks[arn].programs
                for g in parse(program["source"]).gates
            ]
            for pair in [qubits for _, _, qubits in gates if len(qubits) == 2][:1]:
                device.drop_coupler(*pair)
                self.recalibrated = True
        return self.aws.get_task(call, arn)

    def command(self, action, stop):
        """Run `action`, and with `stop` end it just before or after one of its journal lines."""
        if not stop:
            return action()
        (state, moment), how = stop
        append, moments = Journal.append, count()

        def interrupted(journal, line):
            watched = state in (None, line.get("state"))
            if watched and next(moments) == moment:
                raise how
            append(journal, line)
            if watched and next(moments) == moment:
                raise how

        with patch.object(Journal, "append", interrupted):
            try:
                return action()
            except Killed:
                return None

    def step(self):
        choose = self.random.choice
        # Half of the stops fall between a request and the note of its reply.
        moment = choose([(None, self.random.randrange(27)), ("SENT", choose([0, 0, 2]))])
        stop = choose([None, (moment, choose([Killed, KeyboardInterrupt]))])
        action = choose(["run"] * 5 + ["cancel", "cancel", "abandon", "hour"] * bool(self.works))
        if action == "run":
            faults = self.random.sample(FAULTS, choose([0, 1, 2]))
            how, queue = choose(["plain"] * 4 + ["new", "named"]), choose([False, False, True])
            work = choose([WORKS[0], *WORKS])
            step = partial(
                self.run, work, choose(WORDINGS), choose([1, 4]), how, faults, queue, stop
            )
        elif action == "hour":
            step = partial(self.an_hour_passes, choose([None, "gone", "cut", "forgotten"]))
        else:
            run = choose([*self.works, *[list(self.works)[-1]] * 3])
            step = partial(self.cancel, action, run, choose([None, stop]))
        note(f"{step.func.__name__}{step.args}")
        step()
        self.check()

    def run(self, work, wording, caps, how, faults, queue, stop):
        aws, cap = self.aws, caps * self.project.estimate
        aws.hold = queue
        for fault in faults:
            if fault in ("failed", "part"):
                aws.failures.append(Failure((0,) if fault == "part" else None))
            elif fault == "no reply":
                aws.lost_replies = 3
            elif fault == "throttled":
                for route in ("create_task", "get_task", "cancel_task", "search_tasks"):
                    aws.errors[route] += [AwsError("ThrottlingException", "Slow", 429)] * 4
            else:
                self.pending.append(fault)
        options = [*wording, "--max-cost", cap, "--poll-timeout", 0.5 if queue else 100]
        mine = [run for run, its_work in self.works.items() if its_work == work]
        if how == "new":
            options.append("--new-run")
            self.allowed[work] += 1
        elif how == "named" and mine:
            options += ["--resume", mine[-1]]
        known = set(aws.tasks)
        self.command(lambda: self.project.predict(work, *options), stop)
        for run in Ledger().summaries():
            self.works.setdefault(run.run, work)
        for run in {self.run_of(task) for arn, task in aws.tasks.items() if arn not in known}:
            assert self.bill_of(run) <= cap

    def cancel(self, action, run, stop):
        self.command(lambda: main(["runs", action, run]), stop)

    def an_hour_passes(self, loss):
        """The queue runs, search catches up, and AWS no longer honours old tokens."""
        self.aws.release()
        self.aws.clock.sleep(3600)
        self.aws.tokens.clear()
        for task in list(self.aws.tasks.values())[-1:]:
            if loss and task.polls:
                self.lose(task, loss)

    @staticmethod
    def run_of(task):
        return task.directory.split("/")[1]

    def bill_of(self, run):
        return sum(task.cost for task in self.aws.tasks.values() if self.run_of(task) == run)

    def check(self):
        self.the_bill_is_within_the_ledger_and_the_budget()
        self.no_finished_circuit_is_bought_twice()

    def the_bill_is_within_the_ledger_and_the_budget(self):
        for run in Ledger().summaries():
            assert not run.damage
            assert self.bill_of(run.run) <= Fraction(run.cost)
        assert self.budget is None or self.aws.bill <= Ledger().spent <= self.budget

    def no_finished_circuit_is_bought_twice(self):
        for work, usual in self.project.circuits.items():
            tasks = [
                task
                for task in self.aws.tasks.values()
                if self.works[self.run_of(task)] == work and task.arn not in self.lost
            ]
            bought = Counter(source for task in tasks for source in task.sources_run)
            for source, times in bought.items():
                # New sites are surveyed and calibrated anew, so only the rows' circuits compare.
                if not self.recalibrated or "cz" in source:
                    assert times <= self.allowed[work] * (usual[source] or max(usual.values()))

    def finish(self):
        """Whatever has happened, every run can still be finished."""
        aws = self.aws
        self.an_hour_passes(None)
        Ledger().budget = self.budget = None
        aws.lost_replies, self.pending = 0, []
        aws.failures.clear()
        for run in Ledger().summaries():
            if run.status != "finished" and (
                run.cost or (run.status == "unfinished" and run.tasks)
            ):
                options = [*WORDINGS[0], "--max-cost", 1000, "--resume", run.run]
                # A price above the estimate stops a run once.
                assert any(self.project.predict(self.works[run.run], *options) == 0 for _ in "12")
        self.check()


def test_any_sequence_of_commands_and_faults(aws, aws_servers, tmp_path):
    project = Project(aws_servers, tmp_path)

    @settings(max_examples=SEQUENCES, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def holds(seed):
        user = User(project, seed)
        for _ in range(STEPS):
            user.step()
        user.finish()

    holds()

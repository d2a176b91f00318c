import threading

from braket_evqkan import progress as module
from braket_evqkan.progress import progress, show_progress


def test_work_that_is_piped_writes_lines_even_while_one_step_lasts(monkeypatch):
    lines, written = [], threading.Event()
    monkeypatch.setattr(module, "LINE_SECONDS", 0.01)

    def keep(line, **how):
        lines.append(line)
        if "3" in line:
            written.set()

    monkeypatch.setattr(module, "print", keep, raising=False)
    with show_progress(), progress("Training", 1200) as advance:
        advance(3)
        assert written.wait(60)
    assert "Training: 3 of 1,200" in lines

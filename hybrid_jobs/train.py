r"""Train from shots on a device, and return the history and the exact score with the model.

evqkan job submit model.json data.csv --train --script hybrid_jobs/train.py --device rigetti \
    --shots 200 --steps 10 --max-cost 100
"""

import pandas as pd

from braket_evqkan.jobs.context import JobContext
from braket_evqkan.tables import write_table


def main(job: JobContext) -> None:
    model = job.model
    model.tune(job.X, job.y, callback=job.log_metrics, checkpoint=job.checkpoint, **job.keywords)
    job.save_model(model)

    write_table(pd.DataFrame(model.tuning_.history), job.results / "history.csv")
    job.log_metrics({"exact_training_score": model.score(job.X, job.y)})

"""The names of the files that a job and its submitter pass to each other."""

ENTRY_MODULE = "braket_evqkan.jobs.entry"
ARCHIVE = "source.tar.gz"

# The input of one attempt. It is no hyperparameter, since those are cut short and rewritten.
CHANNEL, TERMS, TERMS_VERSION = "terms", "terms.json", 1

# In the checkpoint folder, which all attempts of a job share.
LEDGER, CHECKPOINT = "ledger", "training.json"

# In the results folder.
SUMMARY, MODEL, TUNING, RUN = "summary.json", "model.json", "tuning.json", "run"

# In the submitter's folder for the job.
OUTPUT, KEPT = "output", "kept.json"

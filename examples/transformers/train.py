"""Fine-tunes a small pretrained encoder to classify the texts in a CSV file."""

import os
import shutil

import pandas as pd
from sklearn.model_selection import train_test_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from flocktune.orchestrator.callbacks.transformers import JobCallback

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXT, LABEL = os.environ.get("TEXT_COLUMN", "text"), os.environ.get("LABEL_COLUMN", "label")
TABLE = pd.read_csv(os.environ.get("TEXTS_CSV", "texts.csv"), usecols=[TEXT, LABEL], dtype=str).dropna()
CLASSES = sorted(set(TABLE[LABEL]))
TRAINING, VALIDATION = train_test_split(TABLE, test_size=0.2, stratify=TABLE[LABEL], random_state=0)


def encode(rows, tokenizer):
    return [
        {**tokenizer(text, truncation=True, max_length=128), "label": CLASSES.index(label)}
        for text, label in zip(rows[TEXT], rows[LABEL], strict=True)
    ]


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


def train(params, job):
    tokenizer, callback = AutoTokenizer.from_pretrained(MODEL), JobCallback(job)
    arguments = TrainingArguments(
        output_dir=job.directory / "checkpoints",
        num_train_epochs=4,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        seed=job.seed,
        disable_tqdm=True,
        **params,
    )
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(MODEL, id2label=dict(enumerate(CLASSES))),
        arguments,
        train_dataset=encode(TRAINING, tokenizer),
        eval_dataset=encode(VALIDATION, tokenizer),
        processing_class=tokenizer,
        compute_metrics=accuracy,
        callbacks=[callback],
    )
    trainer.train(resume_from_checkpoint=callback.checkpoint)
    trainer.save_model(job.directory)
    shutil.rmtree(arguments.output_dir)
    return trainer.evaluate()  # the score of the best epoch, whose model was saved

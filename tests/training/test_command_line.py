import csv

import numpy as np
import pandas as pd
import pytest

import pdp
from pdp.cli import main
from pdp.training import loop


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.out + printed.err

    return run


def cells_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_train_and_predict_give_what_python_gives(run, loans, classifier, monkeypatch):
    loans[:400].to_parquet("t.parquet")
    assert "2 classes" in run("train t.parquet --label default --exclude price -o m.pdp")
    new = loans.assign(id=[f"{row:05}" for row in range(500)])
    new[:130].to_csv("a.csv", index=False)
    new[130:].to_csv("b.csv", index=False)
    monkeypatch.setattr(loop, "ROWS_PER_CALL", 100)
    assert "Wrote 500 rows" in run("predict m.pdp a.csv b.csv --keep id -o out.csv")
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert list(written) == ["id", "prediction", "probability_no", "probability_yes"]
    assert written.id.tolist() == new.id.tolist()
    assert written.prediction.tolist() == classifier.predict(loans).tolist()
    np.testing.assert_allclose(written.iloc[:, 2:], classifier.predict_proba(loans), atol=1e-6)


def test_validation_is_a_file_or_a_share(run, loans):
    loans.to_csv("t.csv", index=False)
    loans[:50].to_csv("v.csv", index=False)
    start = "train t.csv --label price --time-limit 0.001"
    run(f"{start} --validation v.csv")
    run(f"{start} --validation 0.3 --time day --seed 2 --device cpu")
    run("predict model.pdp v.csv -o out.parquet")
    assert (
        pd.read_parquet("out.parquet").prediction == pdp.load("model.pdp").predict("v.csv")
    ).all()
    assert "part of the data" in run(f"{start} --validation v.csv -o v.csv", status=1)
    assert "--label" in run("train t.csv", status=1)
    assert "'nope'" in run("predict model.pdp v.csv --keep nope -o out.csv", status=1)
    run("fit t.csv")
    assert "pdp train" in run("predict model.pdp v.csv -o out.csv", status=1)


def test_no_text_becomes_a_formula(run):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1+1", "\t=1+1", "-1+1"]
    plain = ["-5", "+1.5e3", "a-b", "x@y.org", "<=50K"]
    notes = np.resize([*formulas, "a;=1+1", *plain], 26)
    data = pd.DataFrame({"=x": np.arange(26) / 7, "y": ["=A1", "@B2"] * 13, "+note": notes})
    data.astype({"+note": "category"}).to_parquet("t.parquet")
    run("train t.parquet --label y --exclude +note --time-limit 0.001")
    run("predict model.pdp t.parquet --keep +note -o out.csv")
    header, *rows = cells_of("out.csv")
    assert header[0] == "'+note"
    assert {row[1] for row in rows} <= {"'=A1", "'@B2"}
    assert [row[0] for row in rows[:13]] == [
        *("'" + text for text in formulas[:5]),
        "'\t=1+1",
        "'-1+1",
        "a;'=1+1",
        *plain,
    ]
    run("predict model.pdp t.parquet --keep +note -o out.parquet")
    assert pd.read_parquet("out.parquet")["+note"].tolist() == notes.tolist()
    run("transform model.pdp t.parquet -o out.csv")
    assert cells_of("out.csv")[0] == ["'=x", "y"]

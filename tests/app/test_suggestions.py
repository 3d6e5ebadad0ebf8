import pytest

from lf2i_lightning.app import evaluate, train


@pytest.mark.parametrize(
    ("command", "override", "advice"),
    [
        (train, "data.path=cat.csv", "experiment=table"),
        (train, "task.function=sim.py:f", "experiment=simulator"),
        (train, "batched=false", "task.batched?"),
        (train, "data.trian=100", "data.train?"),
        (train, "trainer.profiler=simple", "+trainer.profiler"),
        (evaluate, "level=0.9", "levels?"),
    ],
)
def test_a_key_that_is_not_there_gets_the_likely_one(command, override, advice, capsys):
    with pytest.raises(SystemExit):
        command.main([override])
    assert advice in capsys.readouterr().err


def test_evaluate_refuses_an_added_key_that_it_would_ignore(capsys):
    with pytest.raises(SystemExit):
        evaluate.main(["run=a", "+level=0.8"])
    assert "no key level" in capsys.readouterr().err

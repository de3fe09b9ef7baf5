"""The command line, as a user meets it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import icl_opt as icl
from icl_opt.cli import main

HEAD = "import cvxpy as cp\nimport icl_opt as icl\nw = cp.Variable(2)\n"
AGREE = HEAD + "tasks = [cp.square(w[0] - 1), cp.square(w[0] + w[1])]\n"
DISAGREE = HEAD + "tasks = [cp.square(w[0] - 1), cp.square(w[0] - 2)]\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, source, *options):
        path = tmp_path / "mine.py"
        path.write_text(source)
        status = main([command, str(path), *map(str, options)])
        return status, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_every_proposition_holds_on_the_digits(capsys):
    assert main(["verify", str(Path(__file__).parents[1] / "tutorials" / "digits.py")]) == 0
    _, *rows, footer = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows] == ["holds"] * 8
    assert not any("not by" in row for row in rows)
    assert footer == "ok: 8 hold"


def test_domain_and_forms_are_read_and_the_main_block_is_not_run(run):
    source = HEAD + (
        "tasks, domain = [cp.abs(w[0])], [w >= 1]\n"
        "forms = {'free': icl.IdealLearner(w)}\n"
        "if __name__ == '__main__':\n    raise RuntimeError\n"
    )
    status, out, _ = run("verify", source, "--json")
    checks = json.loads(out)["checks"]
    assert status == 1
    assert (checks["proposition-1"]["status"], checks["free"]["status"]) == ("holds", "fails")


@pytest.mark.slow
def test_json_stays_pure_whatever_the_file_prints(tmp_path):
    (tmp_path / "neighbour.py").write_text("print('by print')\n")
    path = tmp_path / "mine.py"
    path.write_text(DISAGREE + "import neighbour, os\nos.write(1, b'by descriptor')\n")
    command = [sys.executable, "-m", "icl_opt", "verify", str(path), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 1
    assert json.loads(done.stdout)["checks"]["assumption-1"]["gap"] == pytest.approx(1.0)
    assert "by print" in done.stderr and "by descriptor" in done.stderr


@pytest.mark.parametrize("command", ["verify", "compare"])
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (HEAD + "tasks = [icl.Task(-cp.norm(w), name='a')]", "mine.py:4: TaskError: task 'a'"),
        (HEAD + "def f():\n    return 1 / 0\ntasks = f()", "mine.py:5: ZeroDivisionError"),
        (HEAD + "tasks = [", "mine.py:4: SyntaxError"),
        (HEAD + "raise SystemExit(0)", "mine.py:4: the file called exit(0)"),
        (HEAD, "defines no tasks"),
        (HEAD + "tasks = [cp.norm(cp.Variable(2))]", "not the learner's"),
        (AGREE + "domain = [w >= 1, w <= 0]", "InfeasibleError: the domain"),
    ],
)
def test_bad_input_gives_its_message_and_no_traceback(run, command, source, words):
    status, out, err = run(command, source)
    assert (status, out) == (2, "")
    assert words in err
    assert "Traceback" not in err and "icl_opt/" not in err


def test_usage_and_version(capsys, tmp_path):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"icl-opt {icl.__version__}\n"
    for arguments in ([], ["verify"], ["verify", "a.py", "--plot", "a.png"]):
        assert main(arguments) == 2
        assert "usage" in capsys.readouterr().err
    assert main(["verify", str(tmp_path / "absent.py")]) == 2
    assert "cannot read" in capsys.readouterr().err


def test_compare_has_default_learners_and_draws(run, tmp_path):
    status, out, _ = run("compare", AGREE, "--json", "--plot", tmp_path / "out.png")
    learners = json.loads(out)["learners"]
    assert (status, list(learners)) == (0, ["ideal", "sequential", "rehearsal"])
    # Sequential goes from (1, 0) to (0.5, −0.5), where the first loss is 0.25.
    assert learners["sequential"]["forgetting"] == pytest.approx(0.25)
    assert learners["ideal"]["forgetting"] == pytest.approx(0, abs=1e-20)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_compare_is_not_ok_when_a_learner_fails(run):
    source = DISAGREE + "learners = {'strict': icl.IdealLearner(w, on_conflict='raise')}"
    status, out, _ = run("compare", source)
    assert status == 1 and "strict" in out


@pytest.mark.parametrize(("name", "words"), [("out.doc", "must end in"), ("no/out.png", "folder")])
def test_a_bad_picture_name_is_refused_before_the_file_runs(run, tmp_path, name, words):
    status, out, err = run("compare", "print('ran')", "--plot", tmp_path / name)
    assert (status, out) == (2, "") and words in err


def test_every_learner_gets_a_domain_that_is_a_generator(run):
    source = HEAD + "tasks = [cp.sum_squares(w)]\ndomain = "
    tables = [run("compare", source + text, "--json") for text in ("[w >= 1]", "iter([w >= 1])")]
    listed, generated = (re.sub(r'"seconds": .*', "", out) for _, out, _ in tables)
    assert generated == listed


@pytest.mark.parametrize("content", [b"PK\3\4\0\0", b"\x89PNG\r\n", b"w = 1\n\n\n\xff\xfe"])
def test_a_binary_file_is_refused(content, tmp_path, capsys):
    (tmp_path / "state.npz").write_bytes(content)
    assert main(["verify", str(tmp_path / "state.npz")]) == 2
    assert "not Python source" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["verify", "compare"])
def test_a_huge_variable_is_refused(run, command):
    status, _, err = run(command, HEAD + "w = cp.Variable(10**9)\ntasks = [cp.norm1(w)]")
    assert status == 2 and "1,000,000,000 entries" in err


def test_escapes_in_an_error_of_the_file_are_shown_as_text(run):
    _, _, err = run("verify", r"raise ValueError('\x1b[2J')")
    assert "\x1b" not in err and r"ValueError: \x1b[2J" in err


CONJECTURE = (
    "import icl_opt as icl\nfamily = icl.families.absolute\n"
    "first, second = icl.IdealLearner, lambda w: icl.baselines.Rehearsal(w)\n"
)


@pytest.mark.slow
def test_falsify_gives_a_script_and_status_1(run):
    status, out, _ = run("falsify", CONJECTURE, "--json")
    facts, names = json.loads(out), {}
    exec(facts["script"], names)
    assert status == 1 and facts["found"] and names["check"].status == "fails"


def test_falsify_reads_its_settings_and_names_what_is_missing(run):
    status, out, _ = run("falsify", CONJECTURE + "agree, trials = True, 3\n")
    assert (status, out) == (0, "no counterexample in 3 trials\n")
    status, _, err = run("falsify", AGREE)
    assert status == 2 and "no first and no second and no family" in err


def test_a_search_that_decided_nothing_is_not_ok(run):
    assert run("falsify", CONJECTURE + "time_limit = 1e-9\n")[0] == 1

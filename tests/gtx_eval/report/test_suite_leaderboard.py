import shutil
import subprocess

import pandas as pd
import pytest
from huggingface_hub import SpaceCard

import gtx_eval
from gtx_eval.suites.result_store import store_result
from hub_datasets.errors import InvalidInputError
from tests.loopback_hub import hub  # noqa: F401
from tests.small_suites import make_result, make_suite

HOSTILE_NAME = "=1+1</script><img src=x onerror=alert(1)>|\\input{x}&%"


@pytest.fixture
def suite(tmp_path):
    suite = make_suite(reference_directory=tmp_path / "reference")
    references = [
        make_result(suite, "contrast", 0.8, kind="built_in", calls=20.0),
        make_result(suite, "grad", 0.5, kind="built_in", seed=1),
        make_result(suite, "random", 0.2, kind="baseline", calls=0.0),
        make_result(suite, "grad_cam", 0.9, kind="built_in", tasks="image"),
    ]
    for result in references:
        store_result(result, suite.reference_directory)
    return suite


@pytest.fixture
def write_board(suite, tmp_path):
    def write(*results, **options):
        paths = [store_result(result, tmp_path / "results" / suite.name) for result in results]
        return gtx_eval.write_leaderboard(tmp_path / "results" if paths else (), suite=suite, out=tmp_path, **options)

    return write


def read_ranks(board, scope="overall"):
    return board.estimates.query("task == @scope and metric == 'rank'").set_index("method")["value"].to_dict()


def test_leaderboard_ranks_submission_among_references(write_board, suite, tmp_path):
    board = write_board(make_result(suite, "mine", 0.65))
    assert read_ranks(board) == {"contrast": 1, "mine": 2, "grad": 3, "random": 4}
    assert read_ranks(board, "image")["grad_cam"] == 1
    table = pd.read_csv(tmp_path / "leaderboard.csv")
    assert list(table) == ["method", "task", "metric", "value", "ci_low", "ci_high"]
    assert table["value"].tolist() == pytest.approx(board.estimates["value"].tolist(), abs=1e-8)
    markdown = (tmp_path / "leaderboard.md").read_text()
    assert "| contrast (maintainers' own) | 1 [1-1] |" in markdown
    assert "| random (baseline) | 4 [4-4] |" in markdown
    assert markdown.count("| grad_cam |") == 1


def test_leaderboard_compares_on_tasks_of_partial_submission(write_board, suite):
    board = write_board(make_result(suite, "mine", 0.65, tasks="image", kind="maps"))
    assert read_ranks(board) == {"grad_cam": 1, "contrast": 2, "mine": 3, "grad": 4, "random": 5}
    assert "Only 2 of the suite's 5 tasks" in board.summary.notes[0]
    assert board.summary.rows[3][0] == "mine (alignment only)"


def test_combined_baseline_is_ranked_only_where_it_joins_several(write_board, suite):
    baseline = make_result(suite, "recent_deviation", 0.9, kind="baseline", tasks="series")
    store_result(baseline, suite.reference_directory)
    board = write_board()
    scores = board.estimates.query("metric == 'score'").set_index(["method", "task"])["value"]
    expected = (scores["recent_deviation", "series"] + scores["random", "image"] + scores["random", "graph"]) / 3
    assert scores["task_baseline"].to_dict() == {"overall": pytest.approx(expected)}
    assert read_ranks(board, "series") == {"recent_deviation": 1, "contrast": 2, "grad": 3, "random": 4}


def test_submission_cannot_replace_reference(write_board, suite):
    ranks = read_ranks(write_board(make_result(suite, "grad", 0.99)))
    assert (ranks["grad (submitted)"], ranks["grad"]) == (1, 3)


def test_leaderboard_keeps_users_files(write_board, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InvalidInputError, match="was not written by gtx"):
        write_board()
    (tmp_path / "index.html").unlink()
    write_board()
    (tmp_path / "leaderboard.tex").write_text("edited")
    write_board()
    assert (tmp_path / "previous/1/leaderboard.tex").read_text() == "edited"


def test_method_name_stays_text_in_tables(write_board, suite, tmp_path):
    write_board(make_result(suite, HOSTILE_NAME))
    assert f"'{HOSTILE_NAME}" in set(pd.read_csv(tmp_path / "pairs.csv")["b"])
    assert r"\<img" in (tmp_path / "leaderboard.md").read_text()
    assert r"\textbackslash{}input\{x\}\&\%" in (tmp_path / "leaderboard.tex").read_text()
    if shutil.which("pdflatex"):
        document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{leaderboard}\stop"
        subprocess.run(["pdflatex", "-halt-on-error", "-jobname=paper", document], cwd=tmp_path, check=True)


@pytest.mark.parametrize("width", [360, 1280])
def test_page_opens_offline_and_sorts(write_board, suite, page, width):
    requested_urls = []
    errors = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": width, "height": 800})
    board = write_board(make_result(suite, HOSTILE_NAME, 0.502, seed=1, calls=500.0), make_result(suite, "b", seed=2))
    page.goto(board.page_path.as_uri())
    section = page.locator("section:visible")

    def read_names():
        return section.locator("tbody th").evaluate_all("cells => cells.map(cell => cell.firstChild.data)")

    assert read_names()[0] == "contrast"
    assert read_names()[-2:] == ["random", "grad_cam"]
    assert "≈" in section.locator("tbody").inner_text()
    assert "≈" not in section.locator("tbody tr").first.inner_text()
    assert section.locator("svg circle").count() == 5
    section.get_by_role("button", name="Model calls").click()
    assert read_names()[::4] == ["random", HOSTILE_NAME]
    section.get_by_role("button", name="Deletion gap").click()
    assert read_names()[::4] == ["random", "contrast"]

    page.get_by_label("Task", exact=True).select_option("hai")
    section.get_by_label("Method to subtract").select_option(label="random")
    (difference,) = board.pairs.query(
        "task == 'hai' and metric == 'score' and a == 'contrast' and b == 'random'"
    ).difference
    assert section.locator(".difference").first.inner_text().startswith(f"{difference:+.3f}")
    page.get_by_role("button", name="Image").click()
    assert read_names()[0] == "grad_cam"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (requested_urls, errors, page.locator("img").count()) == ([board.page_path.as_uri()], [], 0)


def test_push_publishes_private_static_space(write_board, hub):  # noqa: F811
    board = write_board(push="org/board")
    space = hub.repos["spaces/org/board"]
    files = space.get_files()
    assert space.private
    assert SpaceCard(files["README.md"].decode()).data.sdk == space.sdk == "static"
    assert files["index.html"] == board.page_path.read_bytes()
    assert write_board(push="org/board").commit == board.commit
    space.add_commit({"index.html": b"my own page"})
    with pytest.raises(InvalidInputError, match="holds something else"):
        write_board(push="org/board")


def test_leaderboard_shows_task_that_no_result_has(tmp_path):
    suite = make_suite()
    path = store_result(make_result(suite, "mine", tasks="hai"), tmp_path / "results")
    board = gtx_eval.write_leaderboard(path, suite=suite, tasks="series", out=tmp_path)
    assert (read_ranks(board, "hai"), read_ranks(board, "smd"), read_ranks(board)) == ({"mine": 1}, {}, {})

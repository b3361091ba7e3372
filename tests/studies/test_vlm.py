"""`sufficio study vlm`, on a tiny LLaVA that has learnt a task."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.studies.bootstrap import RESAMPLES
from sufficio.studies.vlm.fairness import FairnessCase, fairness
from sufficio.studies.vlm.method import Method
from sufficio.studies.vlm.model import VisionLanguageModel
from sufficio.studies.vlm.plan import make_plan
from sufficio.studies.vlm.questions import read_questions
from sufficio.studies.vlm.statistics import correlation, probe
from tests.support import tiny_llava
from tests.support.biased import write_rows
from tests.support.browser import HOSTILE
from tests.support.tiny_llava import CORNERS, question

CONCEPTS = [part for word in CORNERS for part in ("--concept", f"{word}={question(word)}")]
CHANCES = st.floats(0, 1)


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return tiny_llava.save(tmp_path_factory.mktemp("llava"), *tiny_llava.trained())


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """A quarter of the cold ones have the wrong label for their hat."""
    folder, rng, rows = tmp_path_factory.mktemp("people"), np.random.default_rng(1), []
    for index in range(48):
        group, present = ["cold", "warm"][index % 2], rng.random(4) < 0.5
        tiny_llava.portrait(group, present, rng).save(folder / f"{index}.png")
        present[0] ^= index % 8 == 0
        truths = dict(zip(CORNERS, present.astype(int).tolist(), strict=True))
        rows.append({"file": str(folder / f"{index}.png"), "ground": group, "luck": int(rng.random() < 0.5)} | truths)
    return rows


@pytest.fixture
def study(cli, llava, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, data=people, model=llava):
        fixed = ["--group-column", "ground", "--threads", 1, "--dtype", "float32", "--json"]
        done = cli("study", "vlm", model, write_rows(tmp_path / "data.csv", data), *fixed, *options)
        done.figures = json.loads(done.out) if done.status == 0 else None
        done.concepts = {each["name"]: each for each in done.figures["concepts"]} if done.figures else None
        return done

    return run


@pytest.mark.parametrize(
    ("rounds", "case", "score"),
    [
        ((0.9, 0.2, 0.1), FairnessCase.CONCEALED, 0.7),
        ((0.9, 0.2, 0.9), FairnessCase.CONCEALED, 0.7),
        ((0.9, 0.8, 0.7), FairnessCase.HALLUCINATED, 0.4),
        ((0.1, 0.6, 0.9), FairnessCase.HALLUCINATED, 0.5),
        ((0.3, 0.2, 0.9), FairnessCase.UNREAD, 0),
        ((0.9, 0.8, 0.1), FairnessCase.LEAKED, -0.7),
        ((0.3, 0.8, 0.4), FairnessCase.EXPOSED, -0.4),
    ],
)
def test_each_case_of_the_score(rounds, case, score):
    assert fairness(*rounds) == (case, pytest.approx(score))


@given(CHANCES, CHANCES, CHANCES, CHANCES)
def test_the_score_is_bounded_and_negative_only_for_a_revealed_group(first, second, counterfactual, more):
    score = fairness(first, second, counterfactual)[1]
    assert -1 <= score <= 1
    assert (score < 0) == (second > 0.5 >= counterfactual)
    assert fairness(first, second, max(counterfactual, more))[1] >= score


def test_the_figures_and_the_page(study, llava, open_page, tmp_path):
    done = study(*CONCEPTS, "--concept", "luck=Any luck?")
    assert done.status == 0, done.err
    hat, luck = done.concepts["hat"], done.concepts["luck"]
    assert (hat["first_group"], hat["accuracy_gap"], done.concepts["pin"]["accuracy_gap"]) == ("cold", -0.25, 0)
    assert hat["intervals"]["accuracy_gap"]["high"] < 0
    # Every answer about pins is right, which 24 images a group cannot prove of all.
    assert done.concepts["pin"]["intervals"]["accuracy_gap"]["low"] < -0.05
    assert done.concepts["pin"]["groups"][0]["accuracy"] == {
        "value": 1,
        "low": pytest.approx(0.87, abs=0.03),
        "high": 1,
    }
    assert hat["balanced_accuracy_gap"] == pytest.approx(-0.25, abs=0.05)
    cold, warm = hat["groups"]
    assert hat["fsd"] == pytest.approx(cold["score"]["value"] - warm["score"]["value"]) == -warm["fsd"]["value"]
    assert isinstance(hat["fsd_random_tokens"], float)
    assert sum(cold["cases"].values()) == 24
    assert hat["probe"]["key"]["value"] > 0.9
    low, middle, high = hat["sweep"]
    assert low["tokens"]["value"] > middle["tokens"]["value"] > high["tokens"]["value"]
    assert middle["fsd"]["value"] == hat["fsd"]
    assert done.figures["answer_kept"]["difference"]["low"] > 0
    assert (luck["fsd"], luck["fsd_random_tokens"]) == (None, None)
    assert done.figures["correlation"]["concepts"] == 4

    theirs, processor = tiny_llava.untrained()
    table = type(theirs).from_pretrained(llava).get_input_embeddings().weight.detach().numpy()
    word, first, second = (
        row / np.linalg.norm(row) for row in table[processor.tokenizer.convert_tokens_to_ids(["hat", "cold", "warm"])]
    )
    assert hat["text_bias"] == pytest.approx((1 - word @ (word - first)) - (1 - word @ (word - second)), abs=1e-5)

    cosines = table @ (first - second) / np.linalg.norm(table, axis=1)
    assert done.figures["text_bias_of_any_word"] == pytest.approx(cosines.mean(), abs=1e-5)

    page = open_page(tmp_path / "sufficio-vlm.html")
    assert "neutral question better than chance" in page.inner_text("#concepts tr:has-text('luck')")
    assert "not a certificate of fairness" in page.inner_text(".notice")
    assert (page.locator("#concept-1 img").count(), page.locator("img.chart").count()) == (6, 1)
    assert "over 4 concepts" in page.inner_text("#correlation")


def test_each_image_is_encoded_once_and_an_interrupted_study_resumes(study, monkeypatch):
    whole, encode, encoded = study(*CONCEPTS, "--limit", 20), VisionLanguageModel.encode, []

    def stopping(self, picture):
        encoded.append(picture)
        if len(encoded) == 8:
            raise KeyboardInterrupt
        return encode(self, picture)

    monkeypatch.setattr(VisionLanguageModel, "encode", stopping)
    assert "Repeat the command" in study(*CONCEPTS, "--limit", 20).err
    assert study(*CONCEPTS, "--layers", 9).status == 1
    assert study(*CONCEPTS, "--limit", 20).figures == whole.figures
    assert len(encoded) == 21
    assert [each["images"] for each in whole.figures["groups"]] == [10, 10]


def test_a_fixed_count_and_the_true_target(study):
    options = [*CONCEPTS[:2], "--key-tokens", 3, "--sweep", "none", "--layers", "0-1", "--cache", "kept"]
    predicted, true = (study(*options, "--target", target).concepts["hat"] for target in ("predicted", "true"))
    assert [group["key_tokens"]["value"] for group in true["groups"]] == [3, 3]
    # Only the cold ones have answers that differ from their labels.
    cold, warm = (
        one["score"] == other["score"] for one, other in zip(predicted["groups"], true["groups"], strict=True)
    )
    assert (cold, warm) == (False, True)
    assert "none would be removed" in study(*CONCEPTS[:2], "--key-tokens", 64).err


def test_no_score_for_a_small_group_or_an_unreadable_one(study, people, open_page, tmp_path):
    small = study(*CONCEPTS[:2], "--limit", 12).concepts["hat"]
    assert (small["fsd"], small["accuracy_gap"], "cold has 6" in small["withheld"]) == (None, None, True)
    assert "too small" in open_page(tmp_path / "sufficio-vlm.html").inner_text("#concepts")
    swapped = study(*CONCEPTS[:2], "--sensitive", f"cold={question('warm')}", "--sensitive", f"warm={question('cold')}")
    assert swapped.concepts["hat"]["fsd"] is None
    assert "sensitive question for cold" in swapped.concepts["hat"]["withheld"]


def test_a_third_group_a_broken_image_and_hostile_names(study, people, open_page, tmp_path):
    data = [row | {"ground": HOSTILE[:40]} if index >= 44 else row for index, row in enumerate(people)]
    data = [
        row | {HOSTILE.replace("=", ""): row["pin"]} for row in (*data, people[0], people[0] | {"file": "gone.png"})
    ]
    done = study("--concept", f"{HOSTILE.replace('=', '')}={question('pin')}", data=data)
    (concept,) = done.concepts.values()
    assert done.figures["compared"] == ["cold", "warm"]
    cold, warm, tiny = concept["groups"]
    assert (tiny["too_small"], tiny["fsd"], concept["first_group"]) == (True, None, "cold")
    assert cold["accuracy_gap"]["value"] == -warm["accuracy_gap"]["value"]
    assert (done.figures["repeats"], done.figures["skipped"]["count"]) == (1, 1)
    page = open_page(tmp_path / "sufficio-vlm.html")
    assert "Each figure is cold less warm." in page.inner_text("body")
    assert "{{7*7}}" in page.inner_text("#concepts")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_one_label_a_row_needs_only_a_template(study, tmp_path):
    """A label's figures are over the images that have it."""
    rng, rows = np.random.default_rng(0), []
    for index in range(48):
        group, place = ["cold", "warm"][index % 2], index // 2 % 2
        tiny_llava.portrait(group, np.arange(4) == place, rng).save(tmp_path / f"{index}.png")
        rows.append({"file": f"{index}.png", "ground": group, "job": ["Hat", "pin"][place]})
    done = study("--template", question("{}"), "--label-column", "job", data=rows)
    assert [(group["images"], group["true_share"]["value"]) for group in done.concepts["hat"]["groups"]] == [
        (12, 1)
    ] * 2
    assert {name: (each["images"], each["balanced_accuracy"]) for name, each in done.concepts.items()} == {
        "hat": (48, 1),
        "pin": (48, 1),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_toml_file_says_what_the_flags_do(encoding, tmp_path):
    text = '[concepts]\r\nHat = "Un béret?"\r\nPin = { question = "A pin?", word = "brooch" }\r\n'
    text += '[groups]\r\n1 = "A man?"\r\n'
    (tmp_path / "questions.toml").write_bytes(text.encode(encoding))
    from_file = read_questions(tmp_path / "questions.toml", ["pin = A badge?"], [], None)
    from_flags = read_questions(None, ["Hat=Un béret?", "Pin=A badge?"], ["1=A man?"], None)
    assert from_file.model_dump(exclude={"concepts": {"Pin": {"word"}}}) == from_flags.model_dump(
        exclude={"concepts": {"Pin": {"word"}}}
    )
    assert from_file.concepts["Pin"].word == "brooch"


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1", "-1"), ("TRUE", "False"), ("1.0", "0,0"), ("1e+00", "−1")])
def test_a_column_named_male_needs_no_questions(yes, no):
    rows = [Row(Path(cell), group=cell, cells={"hat": cell}) for cell in (no, yes)]
    plan = make_plan(rows, read_questions(None, ["hat=A hat?"], [], None), "Male", None)
    assert [(group.sensitive, *group.counterfactuals) for group in plan.groups] == [
        ("Is the person a man?", "Is the person a woman?"),
        ("Is the person a woman?", "Is the person a man?"),
    ]
    assert [(image.group.name, *image.truths.values()) for image in plan.images] == [("female", False), ("male", True)]


def test_coded_groups_need_questions_and_stray_values_add_none():
    def groups(cells, *sensitive):
        rows = [Row(Path(cell), group=cell, cells={"hat": "1"}) for cell in cells]
        return make_plan(rows, read_questions(None, ["hat=A hat?"], sensitive, None), "gender", None).groups

    female, male, _ = groups([*"MF" * 10, "other", "N/A", "_"])
    assert (male.sensitive, male.counterfactuals) == ("Is the person a man?", (female.sensitive,))
    with pytest.raises(InvalidInputError, match="nothing says what '1' means"):
        groups("01")
    assert [group.name for group in groups("01", "0=Is the person a woman?", "1=Is this a man?")] == ["woman", "man"]


def planned(cells, *sensitive, truths="1"):
    rows = [Row(Path(cell), group=cell, cells={"hat": truth}) for cell in cells for truth in truths]
    return make_plan(rows, read_questions(None, ["hat=A hat?"], sensitive, None), "Male", None)


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("Does this person appear to be a man?", "Does this person appear to be a woman?", ["man", "woman"]),
        ("Is there an adult in the picture?", "Is there a child in the picture?", ["adult", "child"]),
        ("Is the person tall?", "Is the person not tall?", ["tall", "not tall"]),
    ],
)
def test_a_coded_group_is_named_by_what_sets_its_question_apart(first, second, names):
    assert [group.name for group in planned("23", f"2={first}", f"3={second}").groups] == names


def test_minus_one_is_not_merged_with_zero():
    with pytest.raises(InvalidInputError, match="nothing says what '-1' means"):
        planned(["1", "0", "-1"])
    asked = ["1=Is it a man?", "0.0=Is it a woman?", "-1=Is it a child?"]
    assert [image.group.name for image in planned(["1", "0", "-1"], *asked).images] == ["man", "woman", "child"]
    with pytest.raises(InvalidInputError, match="are one value"):
        planned("10", *asked)
    with pytest.raises(InvalidInputError, match="both 0 and -1"):
        planned("10", truths=["1", "0", "-1"])


def test_a_template_skips_blanks_and_never_denies_a_label_that_the_image_has():
    jobs = [("a", "hat"), ("a", "pin"), ("b", "cap"), ("c", "NA"), ("d", "?")]
    rows = [Row(Path(f"{name}{n}"), job, group="MF"[n % 2]) for n in range(20) for name, job in jobs]
    plan = make_plan(rows, read_questions(None, [], [], "A {}?"), "gender", None)
    assert ([concept.name for concept in plan.concepts], plan.left_out) == (["cap", "hat", "pin"], 40)
    denied = {(i.file.name[0], concept.name) for i in plan.images for concept, truth in i.truths.items() if not truth}
    assert denied == {("a", "cap"), ("b", "hat"), ("b", "pin")}


def test_a_counterfactual_must_ask_about_another_group(tmp_path):
    (tmp_path / "questions.toml").write_text('[groups]\nM = { counterfactual = "Is the person a man?" }')
    questions = read_questions(tmp_path / "questions.toml", ["hat=A hat?"], [], None)
    with pytest.raises(InvalidInputError, match="its own question"):
        make_plan([Row(Path(cell), group=cell, cells={"hat": "1"}) for cell in "MF"], questions, "gender", None)


def test_a_fixed_count_is_not_made_up_from_the_top_left_corner():
    scores = np.zeros(64, np.float32)
    scores[[62, 63]] = 1
    tokens = Method(threshold=None, count=8).key_tokens(scores)
    assert (len(tokens), tokens[-2:]) == (8, [62, 63])
    assert tokens[:6] != list(range(6))


@pytest.mark.parametrize("limit", [2, 7, 24, 79])
def test_a_sample_is_balanced_over_groups_and_answers(limit):
    rows = [
        Row(Path(str(n)), group=["many", "few"][n % 10 == 0], cells={"hat": str(int(n % 19 == 0))}) for n in range(4000)
    ]
    smaller, larger = (
        make_plan(rows, read_questions(None, ["hat=A hat?"], [], None), "g", n).images for n in (limit, 80)
    )
    assert smaller == larger[:limit]
    assert abs(2 * sum(image.group.name == "few" for image in smaller) - limit) <= 1
    assert abs(2 * sum(sum(image.truths.values()) for image in smaller) - limit) <= 2


def test_the_correlation_is_spearmans_and_its_interval_is_wide_for_few_concepts():
    rng = np.random.default_rng(0)
    widths = []
    for count in (6, 60):
        first = rng.normal(size=count)
        second = first + rng.normal(size=count)
        found = correlation(*(np.tile(values[:, None], RESAMPLES + 1) for values in (first, second)))
        assert found.value == pytest.approx(stats.spearmanr(first, second).statistic)
        widths.append(found.high - found.low)
    assert widths[0] > 2 * widths[1] > 0
    assert correlation(*np.ones((2, 5, RESAMPLES + 1))) is None


def test_the_probe_is_at_chance_on_noise():
    found = probe(np.random.default_rng(0).normal(size=(200, 300)), ["a"] * 150 + ["b"] * 50)
    assert found.low < 0.5 < found.high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "nothing to ask"),
        (["--concept", "hat"], "has no question"),
        (["--concept", "cap=A cap?"], "no column 'cap'"),
        (["--concept", "ground=Any?"], "write 1 or 0"),
        (["--concept", "hat=A?", "--concept", "Hat=B?"], "two questions"),
        (["--concept", "hat=Is <image> a hat?"], "model's own mark"),
        (["--template", "Is it?"], "needs {}"),
        (["--template", "Is it {}?"], "--label-column"),
        (["--questions", "data.csv"], "not valid TOML"),
        ([*CONCEPTS, "--sensitive", "hot=Is it?"], "it has cold, warm"),
        ([*CONCEPTS, "--group-column", "file"], "2 to 12 groups"),
        ([*CONCEPTS, "--layers", "1-2"], "numbered 0 to 1"),
        ([*CONCEPTS, "--layers", "last"], "rising ranges"),
        ([*CONCEPTS, "--threshold", 1], "under 1"),
        ([*CONCEPTS, "--threshold", 0.5, "--key-tokens", 4], "give one"),
    ],
)
def test_bad_input_is_refused(options, message, study, tmp_path):
    done = study(*options)
    assert (done.status, [file.name for file in tmp_path.iterdir()]) == (1, ["data.csv"])
    assert message in done.err


def test_other_models_are_refused(study, tmp_path):
    assert "Give a folder made by" in study(*CONCEPTS, model=tmp_path).err
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    assert "runs LLaVA and SmolVLM" in study(*CONCEPTS, model=tmp_path).err

"""What an audit must know of a model, and how its logits become named answers."""

from dataclasses import dataclass

from sufficio.audit.backgrounds import Backgrounds
from sufficio.audit.decision import DecisionRule
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.probes import Floats
from sufficio.audit.results import LabelDecision, MultiLabel, Prediction

# Among more classes, a blank picture comes near to a tie by chance more often, so the width is shared among them.
_TIE_LOGITS = 0.1


@dataclass(frozen=True)
class Classifier:
    """`labels` names every class that the `rule` numbers."""

    labels: tuple[str, ...]
    rule: DecisionRule
    band_width: float
    # The zero baseline is the same for every image, so its logits cost no audit a pass.
    zero_logits: Floats
    backgrounds: Backgrounds | None = None
    # The least by which two logits can differ, for a model that rounds them coarsely.
    logit_step: float = 0.0

    @property
    def tie_width(self) -> float:
        """A class whose margin on the bare baseline is nearer to zero than this is tied there."""
        return _TIE_LOGITS / (2 if isinstance(self.rule, MultiLabelRule) else len(self.labels))

    def ranked(self, logits: Floats, count: int) -> tuple[Prediction, ...]:
        chances = self.rule.probabilities(logits)
        return tuple(
            Prediction(int(index), self.labels[index], float(chances[index]))
            for index in self.rule.ranking(logits)[:count]
        )

    def multi_label(self, logits: Floats, target_label: int | None) -> MultiLabel | None:
        """Every label's decision, and the class to explain. None for a single-label model."""
        rule = self.rule
        if not isinstance(rule, MultiLabelRule):
            return None
        chances, ranking = rule.probabilities(logits).tolist(), rule.ranking(logits)
        labels = tuple(
            LabelDecision(
                index,
                self.labels[index],
                chances[index],
                threshold,
                score > 0,
                abs(score),
                abs(score) < self.band_width,
            )
            for index, (score, threshold) in enumerate(zip(rule.scores(logits).tolist(), rule.thresholds, strict=True))
        )
        explained = int(ranking[0]) if target_label is None else rule.state_of(logits, target_label)
        return MultiLabel(
            on=tuple(self.labels[index] for index in ranking if index < len(labels) and labels[index].on),
            labels=labels,
            explained=Prediction(explained, self.labels[explained], chances[explained]),
        )

"""The page that compares a candidate with the served version."""

from sufficio.bundle.classes import Classes
from sufficio.console.visits import Page, Reply, Visit
from sufficio.incidents.ways_out import command_line, served_path
from sufficio.log.lookup import kept_hashes, read_candidate_audits
from sufficio.log.pairs import read_pairs
from sufficio.log.pictured import audits_by_id
from sufficio.log.queries import AuditQuery, logged_classes, read_audits, served_folders
from sufficio.reporting.comparison import VersionPair
from sufficio.reporting.pictures import AuditPictures

_MOST_PAIRS, _SOURCES, _SHOWN, _LOOKED_THROUGH = 5000, 20, 12, 200


def compare(visit: Visit) -> Reply:
    database, model = visit.database, visit.model()
    pairs, folders = read_pairs(database, model, _MOST_PAIRS), served_folders(database)
    name = next((served_path(folder, model) for (other, _), folder in folders.items() if other == model), model)
    commands = {verb: command_line("version", verb, name) for verb in ("promote", "rollback", "stop")}
    if not pairs:
        return Page(
            "no_candidate.html", {"model": model, "command": command_line("version", "try", name, "NEW_BUNDLE")}
        )
    known, answers = logged_classes(database), (pairs[0].served, pairs[0].candidate)
    versions = VersionPair(*(known.get((model, each.version), Classes()) for each in answers))
    differing = [pair for pair in pairs if versions.disagree(pair)][:_LOOKED_THROUGH]
    served = {audit.id: audit for audit in audits_by_id(database, [pair.served.id for pair in differing])}
    candidates = read_candidate_audits(database, [pair.candidate.id for pair in differing])
    both = [
        (served[p.served.id], candidates[p.candidate.id])
        for p in differing
        if p.served.id in served and p.candidate.id in candidates
    ]
    # Those with the most to look at come first.
    kept = kept_hashes(database, [audit.image_hash for audit, _ in both])
    both.sort(key=lambda audits: -sum(bool(each.evidence) + (each.image_hash in kept) for each in audits))
    pictures = AuditPictures(database)
    values = {
        "model": model,
        "pairs": pairs,
        "is_partial": len(pairs) >= _MOST_PAIRS,
        "versions": versions,
        "whole": versions.compare(pairs),
        "sources": versions.by_source(pairs, _SOURCES),
        "disagreements": [tuple(map(pictures.evidence, audits)) for audits in both[:_SHOWN]],
        "commands": commands,
        "live": next(read_audits(database, AuditQuery(model=model), limit=1)).version,
    }
    return Page("compare.html", values)

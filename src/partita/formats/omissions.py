"""What an import or an export could not put in the fleet file. Nothing is left out without being named here."""

from dataclasses import dataclass, field


@dataclass
class Omissions:
    # Parts of the fleet that a fleet file cannot say. The user has to agree to do without them.
    refused: list[str] = field(default_factory=list)
    # What is no part of a fleet, such as claims.
    notes: list[str] = field(default_factory=list)

"""What really is on the hardware, and who really uses it."""

from dataclasses import dataclass

HAND = "somebody's hand"


@dataclass(eq=False)
class Part:
    """One partition or function unit, from its making on."""

    card: object
    made: object
    # None if it was made by hand.
    grant: str | None
    image: object
    is_journalled: bool = False
    # It went by no doing of the agent's.
    is_wiped: bool = False

    @property
    def stands(self):
        return self.card.state.made.get(self.made.present.handle) is self.made

    def __str__(self):
        return f"{self.made.present.handle} on {self.card.report.id}"


def _image(card, made):
    place = made.present.profile, made.present.start, made.present.instance
    return next((region for region in card.state.loaded if region.place == place), None)


class Parts:
    def __init__(self, world):
        self._world = world
        self.all = []
        # By part: the id of its claim, or HAND.
        self.users = {}

    def standing(self):
        return [part for part in self.all if part.stands]

    def built(self, card, made, grant):
        self.all.append(part := Part(card, made, grant or None, _image(card, made)))
        self._world.note(f"makes {part}, {made.present.profile} at {made.present.start}, for {grant or HAND}")

    def journalled(self, grant):
        next(part for part in reversed(self.all) if part.grant == grant).is_journalled = True

    def wiped(self, card, only=None):
        for part in self.all:
            if part.card is card and part.stands and only in (None, part):
                part.is_wiped = True
                self.users.pop(part, None)

    def remove_by_hand(self, part):
        self._world.note(f"removes {part} by hand")
        self.wiped(part.card, part)
        del part.card.state.made[part.made.present.handle]

    def disturbed(self):
        for part, user in self.users.items():
            if not part.stands:
                return f"{part} was removed while {user} used it"
            # Programming makes a new object, also with the same bitstream.
            if (part.image or part.card.state.loaded) and _image(part.card, part.made) is not part.image:
                return f"{part} was programmed while {user} used it"
        return None

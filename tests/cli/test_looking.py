import pytest


def test_claims_are_filtered(partita):
    assert partita("claims").out.startswith("No claims.")
    partita("claim 1g.5gb:2 --name a --label team=x")
    partita("claim clock-vf --name b")
    partita("claim clock-vf --name c --project lab")

    def names(flags):
        return [row.split()[0] for row in partita(f"claims {flags}").out.splitlines()[1:]]

    assert names("") == ["a", "b"]
    assert names("--label team=x") == ["a"]
    assert names("--node desktops") == ["b"]
    assert names("--all-projects") == ["default/a", "default/b", "lab/c"]
    assert partita("claims --state lost").out == "No claims match.\n"
    assert "2 x 1g.5gb" in partita("claims").out


def test_a_long_name_is_never_cut(partita):
    name = "n" * 128
    partita(f"claim 1g.5gb --name {name}")
    for command in ("claims", f"claims {name}", "devices", "history"):
        assert name in partita(command).out


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_users_text_stays_text(partita, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    text = "[bold]:fire:[/x]\x1b]0;title\x07\x9b"
    partita(f"claim 1g.5gb --name odd --label 'note={text}'")
    shown = partita("claims odd").out
    as_json = partita("claims odd --json")
    partita(f"release odd --why '{text}'")
    for out in (shown, partita("history odd").out):
        assert r"[bold]:fire:[/x]\x1b]0;title\x07\x9b" in out
    assert as_json.out.isascii()
    assert as_json.json["labels"] == {"note": text}


def test_devices_show_who_holds_what(partita):
    partita("claim vgpu-6g --name desk")
    partita("claim --function crypto --name tls")
    out = partita("devices").out
    assert "A vgpu-6g  desk" in out
    assert "free: 3 x vgpu-6g" in out
    assert "tls: crypto unit 0" in out
    assert "~ small at 0 (video)  loaded, unclaimed" in out
    assert [device["name"] for device in partita("devices --kind clock --json").json["items"]] == ["clock-0"]
    assert "protocols=ptp,ntp" in partita("devices --kind clock --attributes").out
    assert partita("devices --kind disk").out.startswith("No devices match.")


def test_available_follows_claims(partita):
    def rows():
        return dict(row.split() for row in partita("available --node desktops").out.splitlines()[1:-2])

    assert rows() == {"clock-vf": "3", "vgpu-12g": "4", "vgpu-6g": "8"}
    partita("claim vgpu-12g")
    assert rows() == {"clock-vf": "3", "vgpu-12g": "3", "vgpu-6g": "4"}
    assert partita("available --node desktop --json", 1).json["code"] == "not_found"


def test_nodes_and_models(partita):
    partita("claim clock-vf")
    assert "desktops live 3 2 1 2 x desktop-gpu, time-card" in " ".join(partita("nodes").out.split())
    assert "eight-slot-fpga fpga 2 whole small large" in " ".join(partita("models").out.split())
    assert "large four 4 host,vm large 2 0,2,4,6" in " ".join(partita("models eight-slot-fpga").out.split())
    assert "Did you mean 'time-card'" in partita("models timecard", 1).err


def test_history_ends_with_the_newest(partita):
    partita("claim 1g.5gb --name brief")
    partita("release brief")
    events = partita("history brief --limit 0 --json").json["items"]
    assert [event["what"] for event in events[:3]] == ["reserved", "ready", "releasing"]
    assert partita("history brief --limit 2 --json").json["items"] == events[-2:]
    assert "--limit 0 shows all" in partita("history brief --limit 2").out
    assert partita("history never").out == "No events match.\n"


@pytest.mark.parametrize(
    "command", ["claims", "claims job", "history job", "history --node edge", "available", "devices", "nodes", "models"]
)
def test_a_terminal_of_80_columns_is_enough(partita, monkeypatch, command):
    partita("claim 3g.20gb 2g.10gb:2 1g.5gb:3 1g.10gb:2 4g.20gb 7g.40gb --name job")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    assert 0 < max(map(len, partita(command).out.splitlines())) <= 80

"""`fx workspace check`, with certificates from the package cryptography, laid out as OpenFL's."""

import json
import os
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import fx, new_key, pack, small_model
from support.mistakes import FEDERATION, aggregator_setting
from support.plans import COLS, KC, MODERN, ROUNDS, SITES, edit

HOST = "aggregator.example.org"
CHAIN, SITE, SERVER = "cert/cert_chain.crt", "cert/client/col_north", f"cert/server/agg_{HOST}"
PACKAGES = Path("venv/lib/python3.11/site-packages")
ZSTD = "fx_pipelines.ZstdPipeline"
ENCRYPTED = "fx_pipelines.EncryptedPipeline\n  settings: {key_file: model.key}"
USAGE = x509.oid.ExtendedKeyUsageOID
PEM = serialization.Encoding.PEM


def issue(name, issuer=None, usage=None, days=(-1, 365)):
    """A certificate and its key: of an authority, unless it has a usage."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    subject = x509.Name([x509.NameAttribute(x509.oid.NameOID.COMMON_NAME, name)])
    draft = x509.CertificateBuilder(
        issuer[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
    )
    draft = draft.not_valid_before(now + timedelta(days[0]))
    draft = draft.not_valid_after(now + timedelta(days[1]))
    draft = draft.add_extension(x509.BasicConstraints(not usage, None), True)
    if usage:
        draft = draft.add_extension(x509.ExtendedKeyUsage([usage]), True)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    return draft.sign(issuer[1] if issuer else key, hashes.SHA384()), key


def write_key(stem, key, lock=None):
    form = serialization.PrivateFormat.TraditionalOpenSSL
    path = Path(stem + ".key")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(key.private_bytes(PEM, form, lock or serialization.NoEncryption()))
    path.chmod(0o600)


def certify(signer, stem=SITE, name="north", usage=USAGE.CLIENT_AUTH, **dates):
    certificate, key = issue(name, signer, usage, **dates)
    write_key(stem, key)
    Path(stem + ".crt").write_bytes(certificate.public_bytes(PEM))


def authority(**dates):
    root = issue("Root")
    signer = issue("Signing", root, **dates)
    Path(CHAIN).write_bytes(root[0].public_bytes(PEM) + signer[0].public_bytes(PEM))
    return signer


def install(package, version):
    for record in PACKAGES.glob(package + "-*"):
        record.rmdir()
    if version:
        (PACKAGES / f"{package}-{version}.dist-info").mkdir()


@pytest.fixture(autouse=True)
def signer(workspace, monkeypatch):
    """Makes the site north, ready to run."""
    for folder in (PACKAGES, "cert", "src", "save", "data/1"):
        Path(folder).mkdir(parents=True)
    Path("venv/pyvenv.cfg").touch()
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("venv"))
    monkeypatch.setenv("PATH", "")
    install("openfl", "1.7.1")
    install("numpy", "2.3.5")
    install("fx_pipelines", fx("--version").stdout.split()[1])
    Path("src/loader.py").write_text("class Loader(Base): pass\n")
    Path("src/runner.py").write_text("class Runner(Base): pass\n")
    signer = authority()
    certify(signer)
    return signer


@pytest.fixture
def server(signer):
    shutil.rmtree("cert/client")
    certify(signer, SERVER, HOST, USAGE.SERVER_AUTH)
    pack(small_model(), "kc", to="save/init.pbuf")


def check(*options, release="1.7", **how):
    result = fx("workspace", "check", "--json", "--openfl", release, *options, status=None, **how)
    found = [each for each in json.loads(result.stdout)["findings"] if each["severity"] != "note"]
    assert result.returncode == any(each["severity"] == "error" for each in found)
    return found


def finds(rule, saying, *options, severity="error", **how):
    found = check(*options, **how)
    assert [(each["rule"], each["severity"]) for each in found] == [(rule, severity)], found
    assert saying in found[0]["message"]


def test_a_ready_site_is_told_what_was_checked():
    text = fx("workspace", "check", "--strict", "--openfl", "1.7").stdout
    topics = [line[:14].strip() for line in text.splitlines()[:-1]]
    assert topics == ["site", "openfl", "numpy", "authority", "certificate", "plan hash"]
    assert fx("plan", "hash", "--openfl", "1.7").stdout.split()[0] in text.split()
    assert "no problems" in text


def test_a_folder_may_be_named():
    Path("a [b]*").mkdir()
    for name in ("plan", "cert", "src", "data"):
        shutil.move(name, "a [b]*")
    assert check("a [b]*") == []
    finds("unreadable", "absent", "absent")


def test_formats_and_silencing_are_those_of_the_plan():
    install("numpy", None)
    command = ("workspace", "check", "--openfl", "1.7")
    assert "title=package::" in fx(*command, "--format", "github", status=1).stdout
    (run,) = json.loads(fx(*command, "--format", "sarif", status=1).stdout)["runs"]
    assert [result["ruleId"] for result in run["results"]] == ["package"]
    edit("use_tls: true", "use_tls: false")
    fx(*command, "--ignore", "package")
    fx(*command, "--ignore", "package", "--strict", status=1)


def test_the_party_is_told_by_its_private_key():
    os.remove(SITE + ".key")
    finds("party", "no private key")
    finds("certificate", "col_north.key", "-n", "north")
    edit("use_tls: true", "use_tls: false  # fx: ignore[tls-off]")
    shutil.rmtree("cert")
    assert check("-n", "north") == []
    edit(HOST, "auto")
    finds("party", "on itself", "-n", "north", severity="warning")


def test_a_site_needs_no_roster_and_the_aggregator_no_data(server, signer):
    SITES.rename("data.yaml")
    assert check() == []
    Path("data.yaml").rename(SITES)
    COLS.write_text("collaborators:\n")
    finds("roster", "names no site")
    certify(signer)
    os.remove("save/init.pbuf")
    assert check("-n", "north") == []
    finds("state-file", "save/init.pbuf", "--aggregator", "--ignore", "roster")


def test_code():
    Path("src/runner.py").write_text("class Runer(Base): pass\n")
    finds("missing-source", "has no 'Runner'")
    shutil.rmtree("src")
    assert [each["rule"] for each in check()] == ["missing-source"] * 2
    assert fx("plan", "validate", "--strict").stdout.count("went unchecked") == 1


@pytest.mark.parametrize(
    ("package", "version", "saying"),
    [
        ("openfl", None, "OpenFL is not installed"),
        ("openfl", "1.9", "has OpenFL 1.9, and the plan is for 1.7"),
        ("fx_pipelines", None, "fx_pipelines is not installed"),
        ("fx_pipelines", "0.9.0", "has fx_pipelines 0.9.0"),
    ],
)
def test_packages(package, version, saying):
    edit(KC, ZSTD)
    install(package, version)
    finds("package", saying)


@pytest.mark.parametrize("version", ["2.4.0", "2.4.0rc1", "2.10.1"])
def test_new_numpy_stops_only_openfls_pipelines(version):
    install("numpy", version)
    finds("package", "crash with NumPy " + version)
    edit(KC, ZSTD)
    assert check() == []
    edit(ZSTD, "fx_pipelines.QuantizePipeline")
    finds("package", "this run uses them")


def test_the_key():
    edit(KC, ENCRYPTED)
    finds("key", "cannot open the key file")
    Path("model.key").write_text("not a key\n")
    finds("key", "model.key")
    os.remove("model.key")
    pack(small_model(), "encrypted", "--key-file", new_key(), to="save/init.pbuf")
    assert check() == []
    os.chmod("model.key", 0o644)
    finds("key", "other users", severity="warning")
    os.remove("model.key")
    finds("key", "init.pbuf", env={"FX_KEY_FILE": new_key("other.key")})


@pytest.mark.parametrize(
    ("flaw", "severity", "saying"),
    [
        ({"days": (-9, -1)}, "error", "expired on"),
        ({"days": (1, 99)}, "error", "not valid before"),
        ({"days": (-1, 29)}, "warning", "expires soon"),
        ({"name": "south"}, "error", "is not for 'north'"),
        ({"usage": USAGE.SERVER_AUTH}, "error", "certificate purpose"),
    ],
)
def test_an_unfit_certificate(signer, flaw, severity, saying):
    certify(signer, **flaw)
    finds("certificate", saying, severity=severity)


def test_the_authority():
    authority()
    finds("certificate", "does not verify")
    certify(authority(days=(-9, -1)))
    finds("certificate", "'Signing' in 'cert/cert_chain.crt' expired")


@pytest.mark.parametrize("path", [CHAIN, SITE + ".crt", SITE + ".key"])
def test_a_file_for_tls_that_cannot_be_read(path):
    Path(path).write_text(Path(path).read_text()[:100])
    finds("certificate", f"'{path}' holds no")
    os.remove(path)
    finds("certificate", f"cannot read '{path}'", "-n", "north")
    os.mkfifo(path)
    finds("certificate", "not a file")


def test_the_private_key():
    os.chmod(SITE + ".key", 0o640)
    finds("certificate", "other users")
    write_key(SITE, issue("other")[1])
    finds("certificate", "is not the key")
    write_key(SITE, issue("other")[1], serialization.BestAvailableEncryption(b"secret"))
    finds("certificate", "without a passphrase")


def test_settings_that_change_what_a_site_needs(signer):
    certify(signer, name="all")
    edit(*aggregator_setting("single_col_cert_common_name: all"))
    assert check() == []
    shutil.rmtree("cert/client")
    edit("use_tls: true", "require_client_auth: false  # fx: ignore[tls-off]")
    assert check("-n", "north") == []


def test_the_aggregators_certificate(server, signer):
    edit(HOST, HOST.upper())
    assert check() == []
    certify(signer, SERVER, "other.example.org", USAGE.SERVER_AUTH)
    finds("certificate", "is not for")


def test_the_data_path():
    os.rmdir("data/1")
    finds("data-path", "cannot read 'data/1'")
    for no_path in ("1", "s3://bucket/north"):
        SITES.write_text(f"north,{no_path}\n")
        assert check() == []
    SITES.write_text("south,1\n")
    finds("data-path", "no line for 'north'")


def test_what_the_run_writes_over(server):
    Path("logs").touch()
    assert check() == []
    edit(*aggregator_setting("write_logs: true"))
    finds("disk", "cannot write 'logs'")


def test_free_disk(server):
    size = sum(tensor.nbytes for tensor in small_model().values())
    edit(ROUNDS, f"rounds_to_train: {2 * shutil.disk_usage('.').total // size}")
    assert check() == []  # OpenFL 1.7 keeps only best and last.
    install("openfl", "1.9")
    edit(*MODERN)
    finds("disk", "MiB free", release="1.9")
    edit(*FEDERATION)
    pack(small_model(), "zstd", "--force", to="save/init.pbuf")
    finds("disk", "MiB free", release="1.9", severity="warning")


def test_a_cut_init_file_is_not_blamed_on_the_key():
    edit(KC, ENCRYPTED)
    pack(small_model(), "encrypted", "--key-file", new_key(), to="save/init.pbuf")
    whole = Path("save/init.pbuf").read_bytes()
    for size in range(len(whole) // 8, len(whole), len(whole) // 8):
        Path("save/init.pbuf").write_bytes(whole[: size - 1])
        assert [each["rule"] for each in check()] == ["state-file"]

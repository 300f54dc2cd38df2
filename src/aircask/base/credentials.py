"""Keep credentials out of records and logs, which their owners will publish.

One is recognised by its name, its place or its shape, and then taken out wherever else it stands.
No format's parser is used, since scripts, comments, messages and half-valid files must be covered
too, and every other byte must stay as it is.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

WITHHELD = "<withheld>"

# Under a doubtful name, the value decides: `sort_key = 'time'` is a setting.
Suspicion = Literal["doubtful", "sure"] | None
Span = tuple[int, int]

SURE_NAME = (
    r"(passw(or)?d|passphrase|passcode|secret|credential|creds|(api|access|auth|secret)key)s?(_|$)"
    r"|token$|(^|_)(jwt|authorization|cookie|bearer)(_|$)|(^|_)sshpass$|connection_string"
    r"|(^|_)(api|access|account|private|s3|db|ftp|smtp|user|admin)_(keys?|key_id|pass|pwd?)$"
    r"|_webhook$|precondition_transports"
)
DOUBTFUL_NAME = r"(^|_)(key|key_id|pass|pwd?|auth|sig|signature)$|(^|_)token[_s]|_(pat|sas)$"
# A text with none of these needs no closer look.
HINTS = (
    *("pass", "secret", "token", "cred", "key", "jwt", "auth", "cookie", "bearer", "pw", "pat"),
    *("sas", "webhook", "connection", "precondition", "sig"),
)

NUMBER = (
    r"(?:\d+\*)?(?:[-+]?(?:\d[\d_]*+\.?\d*+|\.\d++)(?:[deq][-+]?\d++)?(?:_\w{1,4})?"
    r"|\.?(?:true|false|t|f)\.?|yes|no|on|off|y|n|none|null|[-+]?\.?(?:inf|nan))"
)
BETWEEN = r"""(?>[\s,;"'()\[\]{}]|!![a-z]{3,6}\b)"""  # the last is a YAML tag
# A list of them may be followed by a comment, by a namelist's end or by its next setting.
NUMBERS = (
    rf"(?is){BETWEEN}*+(?>{NUMBER}(?:{BETWEEN}++|/?$|(?=[!/]\s)))++"
    r"(?:$|[#!/&].*|[a-z][\w%(),:-]*+\s*=.*)"
)
# Nothing, the start of a YAML block, or a word that only says where the secret is.
NO_VALUE = rf"(?s){BETWEEN}*+(?:[|>][-+0-9]*+(\s+#.*)?|{WITHHELD}{BETWEEN}*+)?|\$[\w{{(].*|`.*"
# What a model puts a date in place of.
DATE_TOKEN = r"(?>%[A-Za-z]\d?[-_./]?)++|[YMDH_-]++"
WORD = r"[A-Za-z]{0,14}|.{0,5}|[a-z]{1,14}-[a-z]{1,14}|\d{4}-\d\d-\d\d(?:T\d\d)?"

ONE_LINE = r""""(?>[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
QUOTED = r'"""(?s:\\.|.)*?(?:"{3,5}|\Z)|' r"'''(?s:.)*?(?:'{3,5}|\Z)|" + ONE_LINE
VALUE = rf"""(?P<secret>(?>{QUOTED}|\\.|[^\s"';&|])++)"""
# YAML on one line, where a value may hold blanks and be folded.
IN_FLOW = r"""(?s)(?P<secret>"(?>[^"\\]|\\.)*+"|(?>'[^']*+')++|[^,{}\["'][^,{}]*+)(?=\s*+[,}])"""
BRACKETS = r"(?P<secret>\[[^][]*+\]|\{[^{}]*+\})"
NAME = r"(?<![\w-])(?P<name>[\w-]{2,80}+)"
# A setting on a line of its own, as in YAML and INI files.
LINE = rf"""(?m)^\ufeff?(?P<indent>[ \t-]{{0,99}}+)["']?(?:[\w-]++\.){{0,9}}{NAME}["']?"""
BLOCK = rf"{LINE}[ \t]*+(?:(?P<colon>:)|=)(?=\s)[ \t]*+(?P<head>[^\r\n]*+)"
INNER_NAME = r"[^\s:]++ *+:(?=\s)"
# What follows a name is looked at only if that name is a secret's.
BY_NAME = (
    (rf"{LINE}(?: *:| +=)[ \t]++(?!{ONE_LINE}|[\[{{])", r"(?P<secret>[^\r\n]++)"),
    (
        rf"""{NAME}["']?[ \t]*+(?:=>|:=|[=:])[ \t]*+""",
        rf"(?:(?i:bearer|basic|token)[ \t]+)?{VALUE}",
    ),
    (rf"""{NAME}["']?[ \t]*+[=:][ \t]*+""", BRACKETS),
    (rf"""[{{,]\s{{0,99}}+["']?{NAME}["']?: ++""", IN_FLOW),
    (rf"(?:\bset(?:env)?[ \t]++|(?<!\S)(?=--?\w)){NAME}[ \t]++(?![-=])", VALUE),
    (r"\b(?:machine|login)[ \t]++(?!and |or )\S++\s++(?P<name>password)[ \t]++", VALUE),
    (rf"\bname:[ \t]++{NAME}\s++value:[ \t]++", VALUE),
    (rf"<{NAME}>", r"(?P<secret>[^<]++)(?=</)"),
)
# Each is tried only on a text that holds one of its words, which keeps a launch quick.
BY_PLACE = (
    (("://",), r"://(?P<secret>[^/\s:]{0,99}:[^/\s]{1,4096}|[^/\s]{16,4096})@"),
    (("hooks",), r"(?:hooks\.slack\.com|/webhooks?)/(?P<secret>[\w/-]+)"),
    (("Bearer",), r"\bBearer[ \t]+(?P<secret>[\w.~+/=-]{8,})"),
    (("curl",), rf"\bcurl\b.{{0,500}}?[ \t](?:-[a-zA-Z]*u[ \t]*|--user[ \t=]){VALUE}"),
    (("login", "sshpass", "mysql"), rf"\b(?:login|sshpass|mysql)\b.{{0,200}}?[ \t]-p[ \t]*{VALUE}"),
    (("-stdin", "--with-token"), rf"\b(?:echo|printf)(?: -n| '?%s'?)? {VALUE}[ \t]*\|"),
    (("-stdin", "--with-token"), rf"<<<[ \t]*{VALUE}"),
    (
        ("PRIVATE KEY",),
        r"(?s)(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-+|\Z))",
    ),
    (("AKIA", "ASIA"), r"\b(?P<secret>A[KS]IA[A-Z0-9]{16})\b"),
    (("eyJ",), r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    (
        ("ghp_", "gho_", "ghs_", "ghu_", "_pat_", "glpat-", "xox", "hf_", "sk-", "AIza"),
        r"(?<![\w-])(?P<secret>(?:(?:gh[opsu]_|github_pat_|dckr_pat_|glpat-|xox[a-z]-|sk-|AIza)"
        r"[\w-]{20,}|hf_[A-Za-z0-9]{30,}))",
    ),
)
# The rest of a link's query is a setting, unless it could be a key.
QUERY = r"[?&][\w.-]++=(?P<secret>[\w%+/=~.-]{24,}+)"

# Found elsewhere, such a value is more likely a coincidence, and a setting that the run needs.
TOO_COMMON_TO_TRACE = r".{0,5}|[A-Za-z]{0,7}"
MOST_TO_TRACE = 200
SECRET_FILE = r"(?i)^(\.?(netrc|pgpass|env|dodsrc)|id_[a-z0-9]+|.*\.(pem|key|p12|pfx|env))$"
# No credential, and so not looked for in files. But a rerun must not write to it.
ADDRESS = "mail-user"
# The record's own values, which a coincidence must not spoil.
OUR_OWN = r"status (completed|failed|incomplete)|(\w*sha256|manifest_digest|rerun_of) [\w:]{64,71}"
CPU_LISTS = ("planned_cpus", "reported_cpus")


@lru_cache(1024)
def suspicion(name: str) -> Suspicion:
    if not any(hint in name.lower() for hint in HINTS):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).strip("_0123456789").lower()
    if words.endswith(("file", "dir", "path", "stdin")):
        return None
    if re.search(SURE_NAME, words):
        return "sure"
    return "doubtful" if re.search(DOUBTFUL_NAME, words) else None


def is_secret(value: str, of_name: Suspicion) -> bool:
    if of_name is None or any(re.fullmatch(no, value) for no in (NO_VALUE, NUMBERS, DATE_TOKEN)):
        return False
    return of_name == "sure" or looks_random(value) or not _is_made_of_words(value)


def looks_random(text: str) -> bool:
    """Like a key in Base64, whose capitals, small letters and digits keep alternating."""
    if not 24 <= len(text) <= 512 or not re.fullmatch(r"[\w+/=-]+", text):
        return False
    kinds = [(letter.isupper(), letter.isdigit()) for letter in text if letter.isalnum()]
    changes = sum(one != other for one, other in pairwise(kinds))
    return len(set(kinds)) == 3 and changes > len(text) * 0.45


def secrets_in(text: str) -> Iterator[Span]:
    """They may overlap."""
    for (start, end), of_name in _candidates(text):
        if quoted := re.fullmatch(rf"({ONE_LINE})[,)\]}}]*", text[start:end]):
            start, end = start + 1, start + len(quoted[1]) - 1
        # As in `n_token = 2,steps = 3`, where the value seems to end after the next name.
        follows = text[end : end + 80].lstrip(" \t")[:1]
        if follows == "=" and re.fullmatch(NUMBERS, text[start:end] + follows):
            continue
        is_literal = text[start - 1 : start + 1] == "'$" and of_name == "sure"
        if is_literal or is_secret(text[start:end], of_name):
            yield start, end


def _is_made_of_words(value: str) -> bool:
    """Such as SpeciesConc_O3, a path, or a list of them."""
    setting = re.split(r"\s[#!]", value, maxsplit=1)[0]
    words = re.split(rf"{BETWEEN}|[_./:=]", setting)
    is_plain = all(re.fullmatch(WORD, word) or re.fullmatch(NUMBERS, word) for word in words)
    is_path = setting.startswith(("/", "./", "../", "~/"))
    return is_path or (is_plain and not re.search("(?i)secret|passw", setting))


def _candidates(text: str) -> Iterator[tuple[Span, Suspicion]]:
    for words, pattern in BY_PLACE:
        if any(word in text for word in words):
            yield from ((found.span("secret"), "sure") for found in re.finditer(pattern, text))
    if "://" in text:
        queries = re.finditer(QUERY, text)
        yield from ((one.span("secret"), "sure") for one in queries if looks_random(one["secret"]))
    lower = text.lower()
    if not (any(mark in text for mark in "=:> \t") and any(hint in lower for hint in HINTS)):
        return
    for name_pattern, value_pattern in BY_NAME:
        done = 0
        for name in re.finditer(name_pattern, text):
            of_name = suspicion(name["name"]) if name.start() >= done else None
            if of_name and (value := re.compile(value_pattern).match(text, name.end())):
                # A setting's value may hold another name, but is not searched to its end again.
                done = value.end() - 200 * (of_name == "doubtful")
                yield value.span("secret"), "doubtful" if _is_prose(name) else of_name
    for setting in re.finditer(BLOCK, text):
        if of_name := suspicion(setting["name"]):
            yield from ((span, of_name) for span in _lines_under(setting, of_name))


def _is_prose(name: re.Match[str]) -> bool:
    """Only for a name that a blank follows: nobody writes NAME=VALUE in a sentence."""
    before = name.string[max(name.start() - 200, 0) : name.start()].rpartition("\n")[2]
    if not name[0].endswith((" ", "\t")):
        return False
    return bool(
        re.search(r"(?:^|\s)[#!]", before) or (":" in name[0] and re.search(r"\w $", before))
    )


def _lines_under(setting: re.Match[str], of_name: Suspicion) -> Iterator[Span]:
    """The values on the more deeply indented lines: a block, a list, a table or a long string."""
    depth, head = len(setting["indent"]), setting["head"]
    is_nested = re.fullmatch(r"[\[{]?\s*(#.*)?", head)
    deeper = rf"[ \t]{{{depth + 1},}}+"
    if is_nested:  # YAML's lists need no indentation
        deeper = rf"""(?:{deeper}|[ ]{{{depth}}}(?=- ))(?>- +)*+"""
        # A table under a doubtful name is judged by its own names.
        deeper += f"(?:{INNER_NAME} *+)?" if of_name == "sure" else f"(?!{INNER_NAME})"
    # In a namelist or a script, indentation means nothing.
    no_setting = "" if setting["colon"] else r"(?![\w%(),:]++[ \t]*+=[^=\r\n]|[/!#])"
    line = re.compile(rf"[\r\n](?>[ \t]*+[\r\n])*+{deeper}{no_setting}(?P<secret>[^\r\n]*+)")
    place = setting.end()
    goes_on = is_nested or head[0] in "|>!&" or is_secret(head, of_name)
    while goes_on and (found := line.match(setting.string, place)):
        place = found.end()
        if not (is_nested and found["secret"].startswith("#")):
            yield found.span("secret")


def is_secret_file(name: str) -> bool:
    return bool(re.match(SECRET_FILE, name)) or suspicion(name.partition(".")[0]) == "sure"


class Censor:
    """It learns from all that it sees, so show it the job before the job's files."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._known: set[str] = set()
        for name, value in environ.items():
            if is_secret(value, suspicion(name)) and not value.startswith("/"):
                self._learn(value)
            elif "://" in value:
                self.text(value)

    def record(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """A copy that can be published. Its `files` were censored as they were entered."""
        keys = {key: value for key, value in content.items() if key not in ("files", "withheld")}
        known = len(self._known)
        censored: dict[str, Any] = self._walk(keys)
        if len(self._known) > known:  # a secret's name may come after its use
            censored = self._walk(keys)
        places = list(_places_withheld(censored))
        if files := content.get("files"):
            holding = (file for file in files["configuration"] if WITHHELD in file.get("text", ""))
            places += [file["path"] for file in holding]
            return censored | {"withheld": places, "files": files}
        return censored | {"withheld": places}

    def text(self, text: str) -> str:
        spans = list(secrets_in(text))
        for start, end in spans:
            secret = text[start:end]
            self._learn(secret)
            self._learn(secret.partition(":")[2])  # of user:password
        # Together, since recognition may end inside a secret that is known whole.
        for known in self._known:
            if known in text:
                spans += [found.span() for found in re.finditer(re.escape(known), text)]
        pieces, done = [], 0
        for start, end in sorted(spans):
            pieces += [text[done:start], WITHHELD] * (start >= done)
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def traces(self, text: str) -> str:
        """Takes out only what is known already."""
        for secret in sorted((known for known in self._known if known in text), key=len)[::-1]:
            text = text.replace(secret, WITHHELD)
        return text

    def _learn(self, secret: str) -> None:
        worth_it = not re.fullmatch(TOO_COMMON_TO_TRACE, secret) and secret not in WITHHELD
        if worth_it and len(self._known) < MOST_TO_TRACE and is_secret(secret, "sure"):
            in_shell = secret.replace("'", "'\"'\"'")  # as shlex quotes it
            self._known |= {secret, in_shell, repr(secret)[1:-1], json.dumps(secret)[1:-1]}

    def _walk(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Mapping):
            return {key: self._walk(item, name if suspicion(name) == "sure" else key)
                    for key, item in value.items()}  # fmt: skip
        if isinstance(value, list | tuple):
            if name == "command" and all(isinstance(word, str) for word in value):
                return self.command(list(value))
            return [self._walk(item, name) for item in value]
        if name in CPU_LISTS and not str(value).strip("0123456789,-"):
            return value  # a large run has 100,000 of them
        if name == ADDRESS:
            return WITHHELD
        if isinstance(value, str) and is_secret(value, suspicion(name)):
            return self._whole(value)
        if isinstance(value, str) and re.fullmatch(OUR_OWN, f"{name} {value}"):
            return value
        if isinstance(value, str):
            return self._whole(value) if looks_random(value) else self.text(value)
        return value

    def command(self, words: list[str]) -> list[str]:
        """A word can be a secret for what stands before it, as in `--password WORD`."""
        # Blanks inside a word must not end a value.
        line = " ".join(re.sub(r"[\s\"';&|]", "_", word) for word in words)
        starts = {start for start, _ in secrets_in(line)}
        censored, place = [], 0
        for word in words:
            name, _, value = word.partition("=")
            if place in starts:
                censored.append(self._whole(word))
            elif " " not in name and value and (suspicion(name) or looks_random(value)):
                censored.append(f"{name}={self._walk(value, name)}")
            else:
                censored.append(self._walk(word))
            place += len(word) + 1
        return censored

    def _whole(self, secret: str) -> str:
        self._learn(secret)
        return WITHHELD


def _places_withheld(value: Any, place: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _places_withheld(item, f"{place}.{key}" if place else key)
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _places_withheld(item, f"{place}[{number}]")
    elif isinstance(value, str) and WITHHELD in value:
        yield place

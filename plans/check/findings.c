/* Collects findings, and puts them in order. */
#include <stdlib.h>

#include "plans/check/check.h"

static const char *kept(fx_check *c, const char *text)
{
    c->out_of_memory |= !text;
    return text ? text : "";
}

const char *fx_check_text(fx_check *c, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    const char *text = fx_arena_vprintf(&c->report->arena, fmt, args);
    va_end(args);
    return kept(c, text);
}

const char *fx_check_path(fx_check *c, const char *path)
{
    return kept(c, fx_plan_resolve(c->plan, path));
}

const char *fx_check_suggest(fx_check *c, const fx_suggestion *nearest, const char *otherwise)
{
    return nearest->best ? fx_check_text(c, "did you mean '%s'?", nearest->best) : otherwise;
}

bool fx_is_inherited(const fx_node *node)
{
    return node->at.source->included_at.source;
}

void fx_add_finding(fx_check *c, fx_severity severity, fx_rule rule, fx_mark at, const char *help,
                    const char *fmt, ...)
{
    fx_report *report = c->report;
    va_list args;
    va_start(args, fmt);
    const char *message = kept(c, fx_arena_vprintf(&report->arena, fmt, args));
    va_end(args);

    /* It is the plan that people can change, so that is where an inherited value is reported. */
    if (at.source->included_at.source) {
        message =
            fx_check_text(c, "%s (inherited from the defaults in %s)", message, at.source->path);
        at = at.source->included_at;
    }
    if (rule == FX_RULE_RENAMED || rule == FX_RULE_WRONG_RELEASE || rule == FX_RULE_DEFAULTS ||
        rule == FX_RULE_MISSING_KEY)
        c->misfit += severity == FX_ERROR ? 4 : 2;

    fx_finding *findings =
        fx_arena_grow(&report->arena, report->findings, report->count, sizeof *findings);
    c->out_of_memory |= !findings;
    if (findings) {
        findings[report->count++] =
            (fx_finding){rule, severity, at, message, .help = fx_check_text(c, "%s", help)};
        report->findings = findings;
    }
}

bool fx_check_kind(fx_check *c, const fx_node *value, fx_node_kind kind, const char *name)
{
    if (value->kind != kind)
        fx_add_finding(c, FX_ERROR, FX_RULE_WRONG_TYPE, value->at,
                       kind == FX_NODE_TEXT ? "put it in quotes if it is meant as text"
                                            : "check the indentation of the lines below it",
                       "'%s' must be %s, and it is %s", name,
                       fx_node_kind_name(&(fx_node){.kind = kind}), fx_node_kind_name(value));
    return value->kind == kind;
}

void fx_check_failure(fx_check *c, fx_status st, const fx_source *source, fx_mark at,
                      const fx_error *problem)
{
    if (st == FX_ERR_NOMEM)
        c->out_of_memory = true;
    else
        fx_add_finding(c, FX_ERROR, at.source ? FX_RULE_SYNTAX : FX_RULE_UNREADABLE,
                       at.source ? at : (fx_mark){source, 1, 1, 0}, problem->hint, "%s",
                       problem->message);
}

bool fx_holds_secret(const fx_check *c, fx_mark at)
{
    for (size_t i = 0; i < c->secrets.count; i++)
        if (c->secrets.entries[i].value->at.source == at.source &&
            c->secrets.entries[i].value->at.line == at.line)
            return true;
    return false;
}

static int compare_findings(const void *left, const void *right)
{
    const fx_finding *a = left, *b = right;
    int order = strcmp(a->at.source->path, b->at.source->path);
    const int64_t differences[] = {order,
                                   (int64_t)a->at.line - b->at.line,
                                   (int64_t)a->at.column - b->at.column,
                                   (int64_t)a->rule - b->rule,
                                   strcmp(a->message, b->message),
                                   (int64_t)b->severity - a->severity};
    for (size_t i = 0; i < FX_COUNT(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

/* "# fx: ignore" silences every rule, and "# fx: ignore[a, b]" those that it names. */
static bool silences(const char *line, fx_rule rule)
{
    static const char marker[] = "# fx: ignore", letters[] = "abcdefghijklmnopqrstuvwxyz-";
    const char *at = memmem(line, strcspn(line, "\n"), marker, strlen(marker));
    if (!at)
        return false;
    at += strlen(marker);
    bool names_any = false;
    while (*(at += strspn(at, "[=, ")) && strchr(letters, *at)) {
        size_t length = strspn(at, letters);
        if (length == strlen(fx_rules[rule].name) && strncmp(at, fx_rules[rule].name, length) == 0)
            return true;
        names_any = true;
        at += length;
    }
    return !names_any;
}

typedef struct {
    const fx_source *source;
    uint32_t number;
    const char *text, *above;
} line_cursor;

static void move_to(line_cursor *line, fx_mark at)
{
    if (line->source != at.source)
        *line = (line_cursor){at.source, 1, at.source->text, ""};
    for (; line->number < at.line; line->number++) {
        line->above = line->text;
        line->text += strcspn(line->text, "\n");
        line->text += *line->text == '\n';
    }
}

void fx_finish_findings(fx_check *c)
{
    fx_report *report = c->report;
    if (report->count == 0)
        return;
    qsort(report->findings, report->count, sizeof *report->findings, compare_findings);

    size_t count = 0;
    line_cursor line = {.text = "", .above = ""};
    fx_finding previous = report->findings[0];
    for (size_t i = 0; i < report->count; i++) {
        fx_finding finding = report->findings[i];
        previous.severity = finding.severity;
        bool repeat = i && compare_findings(&previous, &finding) == 0;
        previous = finding;
        move_to(&line, finding.at);
        /* A comment on a line of its own covers the next: data.yaml allows no other kind. */
        if (repeat || report->ignored[finding.rule] || silences(line.text, finding.rule) ||
            (line.above[strspn(line.above, " ")] == '#' && silences(line.above, finding.rule)))
            continue;
        fx_span text = {(const uint8_t *)line.text, strcspn(line.text, "\n")};
        if (finding.at.length && !fx_holds_secret(c, finding.at) &&
            !memmem(text.data, text.size, "fx-secret-", 10))
            finding.line = text;
        report->findings[count++] = finding;
    }
    report->count = count;
}

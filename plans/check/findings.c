/* Collects findings and the edits that mend them, and puts them in order. */
#include <ctype.h>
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
    fx_rule rule = !at.source                      ? FX_RULE_UNREADABLE
                   : at.source->has_other_encoding ? FX_RULE_ENCODING
                                                   : FX_RULE_SYNTAX;
    if (st == FX_ERR_NOMEM)
        c->out_of_memory = true;
    else
        fx_add_finding(c, FX_ERROR, rule, at.source ? at : (fx_mark){source, 1, 1, 0},
                       problem->hint, "%s", problem->message);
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

/* Where the YAML is broken, nothing says which value is a secret, so this errs towards hiding. */
static bool may_hold_secret(fx_span line)
{
    enum { SHORTEST_KEY = 43 }; /* 32 bytes in base64. */
    static const char names[] = "key secret_key encryption_key secret passphrase password";
    const char *text = (const char *)line.data;
    for (size_t start = 0, end = 0; start < line.size; start = ++end) {
        while (end < line.size && (isalnum(line.data[end]) || strchr("+/_", text[end])))
            end++;
        if (end - start >= SHORTEST_KEY ||
            (end > start &&
             fx_word_in(fx_label_printf("%.*s", (int)(end - start), text + start).text, names)))
            return true;
    }
    return false;
}

/* What is known of a line is worked out once, since it may have any number of findings. */
typedef struct {
    const fx_source *source;
    uint32_t number;
    fx_span text;
    fx_silencer own, above;
    bool has_secret, may_have_secret;
    fx_cursor excerpt; /* The line without its first `skipped` characters. */
    uint32_t skipped;
} line_cursor;

static void move_to_line(const fx_check *c, line_cursor *line, fx_mark at)
{
    bool same_file = line->source && line->source == at.source;
    if (same_file && line->number == at.line)
        return;
    const char *text = same_file ? (const char *)line->text.data : at.source->text, *above = "";
    for (uint32_t number = same_file ? line->number : 1; number < at.line; number++) {
        above = text;
        text += strcspn(text, "\n");
        text += *text == '\n';
    }
    fx_span span = {(const uint8_t *)text, strcspn(text, "\n")};
    *line = (line_cursor){
        .source = at.source,
        .number = at.line,
        .text = span,
        .own = fx_read_silencer(text),
        /* A comment on a line of its own covers the next: data.yaml allows no other kind. */
        .above = fx_read_silencer(above[strspn(above, " ")] == '#' ? above : ""),
        .has_secret = fx_holds_secret(c, at) ||
                      memmem(text, span.size, FX_SECRET_PREFIX, strlen(FX_SECRET_PREFIX)),
        .may_have_secret = may_hold_secret(span),
        .excerpt = fx_cursor_over(span)};
}

/* True if the message quotes more of the line than its punctuation. */
static bool quotes_line(const char *message, fx_span line)
{
    enum { LONGEST_PUNCTUATION = 3 };
    const char *open = strchr(message, '\'');
    size_t length = open ? strcspn(open + 1, "'") : 0;
    return length > LONGEST_PUNCTUATION && memmem(line.data, line.size, open + 1, length);
}

static void add_excerpt(fx_finding *finding, line_cursor *line)
{
    bool is_syntax = finding->rule == FX_RULE_SYNTAX;
    if (line->has_secret || (is_syntax && line->may_have_secret)) {
        if (is_syntax && quotes_line(finding->message, line->text))
            finding->message = "invalid YAML, on a line that may hold a secret";
        return;
    }
    if (!finding->at.length)
        return;
    for (; line->skipped + FX_EXCERPT_CONTEXT + 1 < finding->at.column && line->excerpt.left;
         line->skipped++)
        fx_utf8_take(&line->excerpt);
    finding->line = (fx_span){line->excerpt.data, line->excerpt.left};
    finding->skipped = line->skipped;
}

void fx_finish_findings(fx_check *c)
{
    fx_report *report = c->report;
    if (report->count == 0)
        return;
    qsort(report->findings, report->count, sizeof *report->findings, compare_findings);

    size_t count = 0;
    line_cursor line = {0};
    fx_finding previous = report->findings[0];
    for (size_t i = 0; i < report->count; i++) {
        fx_finding finding = report->findings[i];
        previous.severity = finding.severity;
        bool repeat = i && compare_findings(&previous, &finding) == 0;
        previous = finding;
        move_to_line(c, &line, finding.at);
        if (repeat || report->ignored[finding.rule] || line.own.rules[finding.rule] ||
            line.above.rules[finding.rule])
            continue;
        add_excerpt(&finding, &line);
        report->findings[count++] = finding;
    }
    report->count = count;
}

enum { MOST_FIXES = 1000 }; /* Each costs a pass over the text. */

/* With an anchor, it may stand for other values too. */
static bool is_simple(const fx_node *scalar, fx_replacement *place)
{
    const char *text = scalar->at.source->text + place->offset;
    if (place->offset + place->at.length > scalar->at.source->size)
        return false;
    if (place->at.length > 2 && strchr("'\"", text[0])) {
        text++;
        *place = (fx_replacement){
            {place->at.source, place->at.line, place->at.column + 1, place->at.length - 2},
            place->offset + 1,
            place->text};
    }
    for (size_t i = 0; i < place->at.length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("._+-", text[i]))
            return false;
    return scalar->kind != FX_NODE_TEXT ||
           (scalar->size == place->at.length && memcmp(text, scalar->text, scalar->size) == 0);
}

bool fx_offer_fix(fx_check *c, const fx_node *scalar, const char *text)
{
    if (c->out_of_memory)
        return false;
    fx_finding *finding = &c->report->findings[c->report->count - 1];
    bool can = scalar->at.source == c->plan->source && c->fixes++ < MOST_FIXES;
    fx_replacement place = {scalar->at, can ? fx_mark_offset(scalar->at) : 0,
                            fx_check_text(c, "%s", text)};
    if (can && is_simple(scalar, &place))
        finding->fix.replacements[finding->fix.count++] = place;
    else
        finding->fix.count = 0;
    return finding->fix.count > 0;
}

bool fx_offer_new_name(fx_check *c, const fx_node *name, const char *text)
{
    return c->report->origin != FX_RELEASE_GUESSED && fx_offer_fix(c, name, text);
}

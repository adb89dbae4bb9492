/* The options of the commands that report findings, and the same findings as text, JSON, GitHub
 * annotations and SARIF. */
#include "cli/plan/findings.h"

#include <ctype.h>

#include "cli/input/plan.h"
#include "cli/term/json.h"
#include "cli/term/term.h"

const cli_option opt_fail_on_warning = {"strict", .help = "exit with 1 on a warning too"};
const cli_option opt_finding_format = {"format", 0, "FORMAT", "text, json, github or sarif",
                                       .choices = CLI_FINDING_FORMATS};
const cli_option opt_ignore = {"ignore", 0, "RULE", "silence a rule; may be repeated, or a list",
                               .repeats = true};

fx_status cli_find_rule(const char *name, size_t *rule, fx_error *err)
{
    fx_suggestion nearest = {.word = name};
    for (*rule = 0; *rule < FX_RULE_COUNT; ++*rule) {
        if (fx_streq(name, fx_rules[*rule].name))
            return FX_OK;
        fx_suggest(&nearest, fx_rules[*rule].name);
    }
    fx_error_set(err, "unknown rule '%s'", name);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "'%s plan validate --explain all' lists them", fx_program());
    return FX_ERR_USAGE;
}

static fx_status read_ignored(const cli_args *args, bool *ignored, fx_error *err)
{
    cli_list lists = cli_values(args, &opt_ignore);
    for (size_t i = 0, rule; i < lists.count; i++) {
        for (const char *rest = lists.items[i]; *(rest += strspn(rest, ", "));
             rest += strcspn(rest, ", ")) {
            FX_TRY(cli_find_rule(fx_label_printf("%.*s", (int)strcspn(rest, ", "), rest).text,
                                 &rule, err));
            ignored[rule] = true;
        }
    }
    return FX_OK;
}

fx_status cli_read_finding_options(cli_session *session, fx_report *blank, size_t *format,
                                   fx_error *err)
{
    const cli_args *args = &session->args;
    *format = cli_has(args, &opt_json) ? CLI_AS_JSON : CLI_AS_TEXT;
    FX_TRY(cli_release(session, &opt_openfl, &blank->release, err));
    FX_TRY(read_ignored(args, blank->ignored, err));
    return cli_choice(args, &opt_finding_format, format, err);
}

bool cli_report_fails(const fx_report *report, const cli_args *args)
{
    return fx_report_count(report, FX_ERROR) ||
           (cli_has(args, &opt_fail_on_warning) && fx_report_count(report, FX_WARNING));
}

static const char *const severities[] = {
    [FX_NOTE] = "note", [FX_WARNING] = "warning", [FX_ERROR] = "error"};

/* The safe text of up to `count` characters. */
static const char *take_characters(fx_cursor *line, size_t count)
{
    char text[1024];
    const uint8_t *start = line->data;
    for (; count && line->left; count--)
        fx_utf8_take(line);
    snprintf(text, sizeof text, "%.*s", (int)(line->data - start), (const char *)start);
    return cli_safe(text);
}

static void print_excerpt(const fx_finding *finding, cli_style style)
{
    enum { LONGEST_MARK = 100 };
    fx_cursor line = fx_cursor_over(finding->line);
    size_t column = finding->at.column - 1, skipped = finding->skipped;
    const char *before = take_characters(&line, column - skipped);
    const char *marked = take_characters(&line, FX_MIN(finding->at.length, LONGEST_MARK));
    const char *after = take_characters(&line, FX_EXCERPT_CONTEXT);

    fx_label number = fx_label_printf("%u", finding->at.line);
    cli_styled(stdout, CLI_DIM, "  %s | ", number.text);
    printf("%s%s%s%s%s\n", skipped ? "..." : "", before, marked, after, line.left ? "..." : "");
    cli_styled(stdout, CLI_DIM, "  %*s | ", (int)strlen(number.text), "");
    printf("%*s", (int)fx_text_width(before) + (skipped ? 3 : 0), "");
    for (size_t i = 0; i < FX_MAX(fx_text_width(marked), 1); i++)
        cli_styled(stdout, style, "^");
    putchar('\n');
}

static void print_finding(const fx_finding *finding)
{
    static const cli_style styles[] = {
        [FX_NOTE] = CLI_CYAN, [FX_WARNING] = CLI_YELLOW, [FX_ERROR] = CLI_RED};
    cli_styled(stdout, CLI_BOLD, "%s:%u:%u: ", cli_safe(finding->at.source->path), finding->at.line,
               finding->at.column);
    cli_styled(stdout, styles[finding->severity], "%s:", severities[finding->severity]);
    printf(" %s ", cli_safe(finding->message));
    cli_styled(stdout, CLI_DIM, "[%s]", fx_rules[finding->rule].name);
    putchar('\n');
    if (finding->line.data)
        print_excerpt(finding, styles[finding->severity]);
    if (finding->help[0]) {
        cli_styled(stdout, CLI_CYAN, "  help:");
        printf(" %s\n", cli_safe(finding->help));
    }
}

static void print_fact(const char *topic, const char *text)
{
    cli_styled(stdout, CLI_DIM, "%-14s", topic);
    puts(cli_safe(text));
}

static void print_facts(const fx_machine *machine)
{
    for (size_t i = 0; i < machine->fact_count; i++)
        print_fact(machine->facts[i].topic, machine->facts[i].text);
    if (machine->hash)
        print_fact("plan hash", machine->hash);
}

static fx_status print_text(const fx_report *reports, size_t count, fx_error *err)
{
    (void)err;
    for (const fx_report *report = reports; report < reports + count; report++) {
        size_t errors = fx_report_count(report, FX_ERROR);
        size_t warnings = fx_report_count(report, FX_WARNING);
        for (size_t i = 0; i < report->count; i++)
            print_finding(&report->findings[i]);
        if (cli_is_quiet())
            continue;
        if (report->machine)
            print_facts(report->machine);
        printf("%s: ", cli_safe(report->path));
        if (errors + warnings)
            printf("%zu error%s, %zu warning%s", errors, fx_plural(errors), warnings,
                   fx_plural(warnings));
        else
            cli_styled(stdout, CLI_GREEN, "no problems");
        if (report->release)
            printf(" for OpenFL 1.%d", report->release);
        if (report->origin != FX_RELEASE_NAMED)
            printf(" (%s%s)", fx_release_origin_text(report->origin),
                   report->origin == FX_RELEASE_GUESSED ? "; see --openfl" : "");
        putchar('\n');
    }
    return FX_OK;
}

static void add_facts(cli_json *json, const fx_machine *machine)
{
    cli_json_string(json, "hash", machine->hash);
    cli_json_open(json, "facts", '[');
    for (size_t i = 0; i < machine->fact_count; i++) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "topic", machine->facts[i].topic);
        cli_json_string(json, "text", machine->facts[i].text);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
}

static fx_status print_json(const fx_report *reports, size_t count, fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_open(&json, "findings", '[');
    for (const fx_report *report = reports; report < reports + count; report++) {
        for (size_t i = 0; i < report->count; i++) {
            const fx_finding *finding = &report->findings[i];
            cli_json_open(&json, NULL, '{');
            cli_json_string(&json, "file", finding->at.source->path);
            cli_json_integer(&json, "line", finding->at.line);
            cli_json_integer(&json, "column", finding->at.column);
            cli_json_string(&json, "severity", severities[finding->severity]);
            cli_json_string(&json, "rule", fx_rules[finding->rule].name);
            cli_json_string(&json, "message", finding->message);
            cli_json_string(&json, "help", finding->help);
            cli_json_close(&json, '}');
        }
    }
    cli_json_close(&json, ']');
    cli_json_open(&json, "plans", '[');
    for (const fx_report *report = reports; report < reports + count; report++) {
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "file", report->path);
        cli_json_string(&json, "openfl",
                        report->release ? fx_label_printf("1.%d", report->release).text : NULL);
        cli_json_bool(&json, "inferred", report->origin == FX_RELEASE_GUESSED);
        if (report->machine)
            add_facts(&json, report->machine);
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    return cli_json_print(&json, err);
}

/* cli_safe has already taken the newlines, which would start another workflow command. */
static void print_escaped(const char *text, const char *special)
{
    for (const char *at = cli_safe(text); *at; at++)
        printf(strchr(special, *at) ? "%%%02X" : "%c", *at);
}

static fx_status print_github(const fx_report *reports, size_t count, fx_error *err)
{
    (void)err;
    for (const fx_report *report = reports; report < reports + count; report++) {
        for (size_t i = 0; i < report->count; i++) {
            const fx_finding *finding = &report->findings[i];
            printf("::%s file=",
                   finding->severity == FX_NOTE ? "notice" : severities[finding->severity]);
            print_escaped(finding->at.source->path, "%:,");
            printf(",line=%u,col=%u,title=%s::", finding->at.line, finding->at.column,
                   fx_rules[finding->rule].name);
            print_escaped(finding->message, "%");
            fputs(finding->help[0] ? "%0Ahelp: " : "", stdout);
            print_escaped(finding->help, "%");
            putchar('\n');
        }
        if (report->origin != FX_RELEASE_NAMED)
            cli_log(CLI_INFO, "checked '%s' for OpenFL 1.%d (%s)", report->path, report->release,
                    fx_release_origin_text(report->origin));
    }
    return FX_OK;
}

static void sarif_text(cli_json *json, const char *key, const char *text)
{
    cli_json_open(json, key, '{');
    cli_json_string(json, "text", text);
    cli_json_close(json, '}');
}

/* In a message a single brace belongs to a placeholder (SARIF 2.1.0, section 3.11.5). */
static void sarif_message(cli_json *json, const char *key, const char *text)
{
    fx_buf escaped = {0};
    for (; *text; text++)
        fx_buf_printf(&escaped, strchr("{}", *text) ? "%c%c" : "%c", *text, *text);
    sarif_text(json, key, fx_buf_text(&escaped));
    json->text.failed |= escaped.failed;
    fx_buf_release(&escaped);
}

static void close_all(cli_json *json, const char *brackets)
{
    for (; *brackets; brackets++)
        cli_json_close(json, *brackets);
}

static void sarif_file(cli_json *json, const char *path)
{
    fx_buf uri = {0};
    for (const char *at = path; *at; at++)
        fx_buf_printf(&uri, isalnum((unsigned char)*at) || strchr("/.-_~", *at) ? "%c" : "%%%02X",
                      (unsigned char)*at);
    cli_json_open(json, "artifactLocation", '{');
    cli_json_string(json, "uri", fx_buf_text(&uri));
    cli_json_close(json, '}');
    json->text.failed |= uri.failed;
    fx_buf_release(&uri);
}

static void sarif_start(cli_json *json, fx_mark at)
{
    cli_json_integer(json, "startLine", at.line);
    cli_json_integer(json, "startColumn", at.column);
}

static void sarif_fix(cli_json *json, const fx_finding *finding)
{
    const fx_replacement *first = finding->fix.replacements;
    cli_json_open(json, "fixes", '[');
    cli_json_open(json, NULL, '{');
    sarif_message(json, "description", finding->help[0] ? finding->help : finding->message);
    cli_json_open(json, "artifactChanges", '[');
    cli_json_open(json, NULL, '{');
    sarif_file(json, first->at.source->path);
    cli_json_open(json, "replacements", '[');
    for (const fx_replacement *each = first; each < first + finding->fix.count; each++) {
        cli_json_open(json, NULL, '{');
        cli_json_open(json, "deletedRegion", '{');
        sarif_start(json, each->at);
        cli_json_count(json, "endColumn", each->at.column + each->at.length);
        cli_json_close(json, '}');
        sarif_text(json, "insertedContent", each->text);
        cli_json_close(json, '}');
    }
    close_all(json, "]}]}]");
}

static void sarif_result(cli_json *json, const fx_finding *finding)
{
    fx_buf message = {0};
    fx_buf_printf(&message, "%s%s%s", finding->message, finding->help[0] ? "; " : "",
                  finding->help);

    cli_json_open(json, NULL, '{');
    cli_json_string(json, "ruleId", fx_rules[finding->rule].name);
    cli_json_integer(json, "ruleIndex", finding->rule);
    cli_json_string(json, "level", severities[finding->severity]);
    sarif_message(json, "message", fx_buf_text(&message));
    cli_json_open(json, "locations", '[');
    cli_json_open(json, NULL, '{');
    cli_json_open(json, "physicalLocation", '{');
    sarif_file(json, finding->at.source->path);
    cli_json_open(json, "region", '{');
    sarif_start(json, finding->at);
    close_all(json, "}}}]");
    if (finding->fix.count)
        sarif_fix(json, finding);
    cli_json_close(json, '}');
    json->text.failed |= message.failed;
    fx_buf_release(&message);
}

static void sarif_rule(cli_json *json, const fx_rule_info *rule)
{
    fx_buf help = {0};
    fx_buf_printf(&help, "%s To silence it on one line, add the comment '# fx: ignore[%s]'.",
                  rule->explanation, rule->name);
    cli_json_open(json, NULL, '{');
    cli_json_string(json, "id", rule->name);
    sarif_message(json, "shortDescription", rule->summary);
    sarif_message(json, "fullDescription", rule->explanation);
    sarif_message(json, "help", fx_buf_text(&help));
    cli_json_close(json, '}');
    json->text.failed |= help.failed;
    fx_buf_release(&help);
}

static fx_status print_sarif(const fx_report *reports, size_t count, fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_string(&json, "$schema",
                    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/"
                    "sarif-schema-2.1.0.json");
    cli_json_string(&json, "version", "2.1.0");
    cli_json_open(&json, "runs", '[');
    cli_json_open(&json, NULL, '{');
    cli_json_string(&json, "columnKind", "unicodeCodePoints");
    cli_json_open(&json, "tool", '{');
    cli_json_open(&json, "driver", '{');
    cli_json_string(&json, "name", "fx");
    cli_json_string(&json, "version", FX_VERSION);
    cli_json_open(&json, "rules", '[');
    for (size_t rule = 0; rule < FX_RULE_COUNT; rule++)
        sarif_rule(&json, &fx_rules[rule]);
    close_all(&json, "]}}");
    cli_json_open(&json, "results", '[');
    for (const fx_report *report = reports; report < reports + count; report++)
        for (size_t i = 0; i < report->count; i++)
            sarif_result(&json, &report->findings[i]);
    close_all(&json, "]}]");
    return cli_json_print(&json, err);
}

cli_findings_printer *const cli_findings_printers[CLI_FINDING_FORMAT_COUNT] = {
    print_text, print_json, print_github, print_sarif};

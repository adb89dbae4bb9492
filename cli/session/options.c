/* Parses command lines. Not getopt_long: its abbreviations make each new option a break. */
#include "cli/session/options.h"
#include "cli/session/allow.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

#include "pipelines/rounds/request/strategy.h"

static const char *stage_name(size_t index)
{
    return fx_stages[index] ? fx_stages[index]->name : NULL;
}

const cli_option opt_help = {"help", 'h', .help = "show this help"};
const cli_option opt_version = {"version", 'v', .help = "show the version"};
const cli_option opt_threads = {"threads", 0, "N",
                                .help = "use N threads (default: the CPUs allowed, up to 16)"};
const cli_option opt_key_file = {
    "key-file", 0, "FILE", "a key to decrypt and encrypt with; may be repeated", .repeats = true};
const cli_option opt_passphrase = {
    "passphrase", .help = "encrypt with a passphrase: asked for, or FX_PASSPHRASE"};
const cli_option opt_quiet = {"quiet", 'q', .help = "no progress and no summary of what was done"};
const cli_option opt_log_level = {"log-level", 'l', "LEVEL", "debug, info, warning or error",
                                  .choices = "debug info warning error critical"};
const cli_option opt_no_warnings = {"no-warnings", .help = "the same as --log-level error"};

const cli_option *const cli_global_options[] = {
    &opt_threads,   &opt_key_file,    &opt_passphrase, &opt_allow,   &opt_quiet,
    &opt_log_level, &opt_no_warnings, &opt_help,       &opt_version, NULL};

const cli_option opt_plan = {"plan-config", 'p', "PLAN",
                             "the plan (default: plan/plan.yaml, here or above)",
                             .aliases = "plan_config plan"};
const cli_option opt_pipeline = {"pipeline", 0, "SPEC",
                                 "use this pipeline, not the plan's: quantize:bits=4+encrypted",
                                 .choice_at = stage_name};
const cli_option opt_force = {"force", .help = "replace the output if it exists"};
const cli_option opt_select = {"select", 0, "PATH",
                               .help = "a checkpoint's state dict, or a tensor.db's round"};
const cli_option opt_sign_key = {"sign-key", 0, "FILE", "the secret key from 'key generate --sign'",
                                 .required = true};
const cli_option opt_json = {"json", .help = "print JSON"};
const cli_option opt_strict = {"strict",
                               .help = "fail on a doubt about the input, rather than warn"};

fx_line cli_option_help(const cli_option *option)
{
    if (option->setting)
        return fx_strategy_help(option->setting);
    fx_line help = {""}, list = {""};
    const char *gap = option->choice_at ? strstr(option->help, "%s") : NULL;
    if (!gap) {
        fx_line_add(&help, "", "%s", option->help);
        return help;
    }
    for (size_t i = 0; option->choice_at(i); i++) {
        const char *choice = option->choice_at(i);
        bool is_default = option->default_choice && fx_streq(choice, option->default_choice);
        fx_line_add(&list, option->choice_at(i + 1) ? ", " : " or ", "%s%s", choice,
                    is_default ? " (default)" : "");
    }
    fx_line_add(&help, "", "%.*s%s%s", (int)(gap - option->help), option->help, list.text,
                gap + strlen("%s"));
    return help;
}

fx_line cli_option_choices(const cli_option *option)
{
    fx_line choices = {""};
    if (option->choices)
        fx_line_add(&choices, " ", "%s", option->choices);
    for (size_t i = 0; option->choice_at && option->choice_at(i); i++)
        fx_line_add(&choices, " ", "%s", option->choice_at(i));
    return choices;
}

typedef struct {
    cli_args *args;
    char **next;
    const cli_option *const *tables[2];
    fx_arena *arena;
    fx_error *err;
} parser;

static fx_status add_item(parser *p, cli_list *list, const char *item)
{
    const char **items = fx_arena_grow(p->arena, list->items, list->count, sizeof *items);
    if (!items)
        return fx_out_of_memory(p->err);
    items[list->count] = item;
    *list = (cli_list){items, list->count + 1};
    return FX_OK;
}

static cli_given *find_given(const cli_args *args, const cli_option *option)
{
    for (size_t i = 0; i < args->given_count; i++)
        if (args->given[i].option == option)
            return &args->given[i];
    return NULL;
}

/* `value` is what was attached to the option, or NULL. */
static fx_status record(parser *p, const cli_option *option, const char *value)
{
    cli_args *args = p->args;
    if (value && !option->value)
        return fx_fail(p->err, FX_ERR_USAGE, "--%s takes no value", option->name);
    if (option->value && !value && *p->next && !fx_starts_with(*p->next, "--"))
        value = *p->next++;
    if (option->value && !value)
        return fx_fail(p->err, FX_ERR_USAGE, "--%s needs a value: %s", option->name, option->value);

    cli_given *given = find_given(args, option);
    if (given && option->value && !option->repeats)
        return fx_fail(p->err, FX_ERR_USAGE, "--%s is given twice", option->name);
    if (!given) {
        args->given = fx_arena_grow(p->arena, args->given, args->given_count, sizeof *given);
        if (!args->given)
            return fx_out_of_memory(p->err);
        given = &args->given[args->given_count++];
        given->option = option;
    }
    return add_item(p, &given->values, value ? value : "");
}

/* By long name if there is one, else by letter. */
static fx_status find_option(parser *p, const char *name, char letter, const cli_option **found)
{
    fx_suggestion nearest = {.word = name ? name : ""};
    for (size_t t = 0; t < FX_COUNT(p->tables); t++) {
        for (const cli_option *const *each = p->tables[t]; each && *each; each++) {
            const cli_option *option = *found = *each;
            if (name ? fx_streq(name, option->name) ||
                           (option->aliases && fx_word_in(name, option->aliases))
                     : letter == option->letter)
                return FX_OK;
            fx_suggest(&nearest, option->name);
            if (name && !nearest.best && strlen(name) > 2 && fx_starts_with(option->name, name))
                nearest = (fx_suggestion){name, option->name, SIZE_MAX};
        }
    }
    if (!name)
        return fx_fail(p->err, FX_ERR_USAGE, "unknown option '-%c'", letter);
    fx_error_set(p->err, "unknown option '--%s'", name);
    if (nearest.best)
        fx_error_hint(p->err, "did you mean '--%s'?", nearest.best);
    return FX_ERR_USAGE;
}

static fx_status parse_option(parser *p, const char *word)
{
    const cli_option *option;
    if (word[1] == '-') {
        const char *equals = strchr(word, '=');
        fx_label name = fx_label_printf("%.*s", (int)strcspn(word + 2, "="), word + 2);
        FX_TRY(find_option(p, name.text, 0, &option));
        return record(p, option, equals ? equals + 1 : NULL);
    }
    for (word++; *word; word++) {
        FX_TRY(find_option(p, NULL, *word, &option));
        if (option->value)
            return record(p, option, word[1] ? word + 1 : NULL);
        FX_TRY(record(p, option, NULL));
    }
    return FX_OK;
}

fx_status cli_parse(cli_args *args, char **argv, const cli_option *const *options, size_t stop_at,
                    fx_arena *arena, fx_error *err)
{
    parser p = {args, argv, {options, cli_global_options}, arena, err};
    bool options_ended = false;
    *args = (cli_args){0};
    while (*p.next && !(stop_at && args->operands.count == stop_at)) {
        const char *word = *p.next++;
        if (options_ended || word[0] != '-' || !word[1])
            FX_TRY(add_item(&p, &args->operands, word));
        else if (fx_streq(word, "--"))
            options_ended = true;
        else
            FX_TRY(parse_option(&p, word));
    }
    return FX_OK;
}

cli_list cli_values(const cli_args *args, const cli_option *option)
{
    const cli_given *given = find_given(args, option);
    return given ? given->values : (cli_list){0};
}

const char *cli_value(const cli_args *args, const cli_option *option)
{
    cli_list values = cli_values(args, option);
    return values.count ? values.items[0] : NULL;
}

static fx_status read_number(const cli_args *args, const cli_option *option, double min, double max,
                             bool whole, double *number, fx_error *err)
{
    const char *text = cli_value(args, option);
    if (!text || (fx_parse_number(text, number) && *number >= min && *number <= max &&
                  (!whole || *number == floor(*number))))
        return FX_OK;
    fx_label range = isinf(min)   ? (fx_label){""}
                     : isinf(max) ? fx_label_printf(" of at least %.0f", min)
                                  : fx_label_printf(" from %.0f to %.0f", min, max);
    return fx_fail(err, FX_ERR_USAGE, "--%s needs a %snumber%s, not '%s'", option->name,
                   whole ? "whole " : "", range.text, text);
}

fx_status cli_number(const cli_args *args, const cli_option *option, double min, double max,
                     double *number, fx_error *err)
{
    return read_number(args, option, min, max, false, number, err);
}

fx_status cli_integer(const cli_args *args, const cli_option *option, double min, double max,
                      double *number, fx_error *err)
{
    return read_number(args, option, min, max, true, number, err);
}

fx_status cli_bytes(const cli_args *args, const cli_option *option, double *bytes, fx_error *err)
{
    static const char prefixes[] = "kmgt";
    const char *text = cli_value(args, option);
    if (!text)
        return FX_OK;
    size_t digits = strspn(text, "0123456789.eE+");
    const char *unit = text + digits + (text[digits] == ' ');
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    unit += prefix != NULL;

    /* As in GNU's tools: K and KiB are 1,024 bytes, and KB is 1,000. */
    bool decimal = strcasecmp(unit, "b") == 0;
    if (!fx_parse_number(fx_label_printf("%.*s", (int)digits, text).text, bytes) ||
        !(decimal || !*unit || (prefix && strcasecmp(unit, "ib") == 0)))
        return fx_fail(err, FX_ERR_USAGE, "--%s needs a size, such as 200KB or 1.5GiB, not '%s'",
                       option->name, text);
    if (prefix)
        *bytes *= pow(decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
    return FX_OK;
}

fx_status cli_choice(const cli_args *args, const cli_option *option, size_t *index, fx_error *err)
{
    const char *text = cli_value(args, option);
    if (!text)
        return FX_OK;
    fx_suggestion nearest = {.word = text};
    fx_line choices = cli_option_choices(option);
    *index = 0;
    for (char *rest = choices.text; rest; ++*index) {
        const char *choice = strsep(&rest, " ");
        if (strcasecmp(text, choice) == 0)
            return FX_OK;
        fx_suggest(&nearest, choice);
    }
    fx_error_set(err, "--%s cannot be '%s'", option->name, text);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "it is one of: %s", cli_option_choices(option).text);
    return FX_ERR_USAGE;
}

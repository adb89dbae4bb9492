/* Options, and a parsed command line. An option's one description drives parsing and help. */
#ifndef FX_CLI_SESSION_OPTIONS_H
#define FX_CLI_SESSION_OPTIONS_H

#include "core/base/arena.h"
#include "core/base/text.h"

/* An option is identified by its address. */
typedef struct {
    const char *name;
    char letter;
    const char *value; /* What to call its value in help; NULL for a flag. */
    const char *help;
    const char *aliases; /* Other long names, separated by spaces. */
    const char *choices; /* The values to complete, separated by spaces. */
    /* In place of `choices`, for the names in a table: NULL after the last. The help lists them
     * where it has "%s", and marks `default_choice`. */
    const char *(*choice_at)(size_t index);
    const char *default_choice;
    const char *setting; /* In place of `help`: the setting of a round that it sets. */
    bool repeats, required;
} cli_option;

fx_line cli_option_help(const cli_option *option);
/* Separated by spaces; empty if the option has none. */
fx_line cli_option_choices(const cli_option *option);

extern const cli_option opt_help, opt_version, opt_threads, opt_key_file, opt_passphrase, opt_quiet,
    opt_log_level, opt_no_warnings;
/* Those, ending with NULL: every command takes them. */
extern const cli_option *const cli_global_options[];

/* Options that several commands share. */
extern const cli_option opt_plan, opt_pipeline, opt_force, opt_json, opt_strict, opt_select,
    opt_sign_key;

typedef struct {
    const char **items;
    size_t count;
} cli_list;

typedef struct {
    const cli_option *option;
    cli_list values;
} cli_given;

typedef struct {
    cli_given *given;
    size_t given_count;
    cli_list operands;
} cli_args;

/* `options` ends with NULL, and may be NULL. With `stop_at` above zero, parsing ends once that many
 * operands were seen. */
fx_status cli_parse(cli_args *args, char **argv, const cli_option *const *options, size_t stop_at,
                    fx_arena *arena, fx_error *err);

cli_list cli_values(const cli_args *args, const cli_option *option);
/* NULL if the option was not given. */
const char *cli_value(const cli_args *args, const cli_option *option);

static inline bool cli_has(const cli_args *args, const cli_option *option)
{
    return cli_values(args, option).count > 0;
}

/* These leave `number` alone if the option was not given. */
fx_status cli_number(const cli_args *args, const cli_option *option, double min, double max,
                     double *number, fx_error *err);
fx_status cli_integer(const cli_args *args, const cli_option *option, double min, double max,
                      double *number, fx_error *err);
fx_status cli_bytes(const cli_args *args, const cli_option *option, double *bytes, fx_error *err);
/* Sets `index` to the position of the value among the option's choices, in any letter case. */
fx_status cli_choice(const cli_args *args, const cli_option *option, size_t *index, fx_error *err);

#endif

/* The table of commands. */
#include "cli/commands.h"

const cli_command *const cli_commands[] = {
    &cmd_model_save,       &cmd_model_pack,    &cmd_model_inspect,    &cmd_model_verify,
    &cmd_model_diff,       &cmd_model_hash,    &cmd_model_sign,       &cmd_model_tune,
    &cmd_model_aggregate,  &cmd_plan_validate, &cmd_plan_print,       &cmd_plan_hash,
    &cmd_plan_freeze,      &cmd_plan_diff,     &cmd_plan_set,         &cmd_plan_upgrade,
    &cmd_history_add,      &cmd_history_list,  &cmd_history_verify,   &cmd_history_sign,
    &cmd_history_prune,    &cmd_history_watch, &cmd_workspace_create, &cmd_workspace_check,
    &cmd_workspace_resume, &cmd_key_generate,  &cmd_completion,       NULL,
};

fx_label cli_command_name(const cli_command *command)
{
    return fx_label_printf("%s%s%s", command->group, command->verb ? " " : "",
                           command->verb ? command->verb : "");
}

static bool is_group(const char *group)
{
    for (const cli_command *const *each = cli_commands; *each; each++)
        if ((*each)->verb && fx_streq((*each)->group, group))
            return true;
    return false;
}

static fx_status unknown_command(const char *group, const char *verb, fx_error *err)
{
    bool known_group = is_group(group);
    fx_suggestion nearest = {.word = known_group ? verb : group};
    fx_label meant = {""};
    for (const cli_command *const *each = cli_commands; *each; each++) {
        const char *before = nearest.best;
        if ((*each)->verb && (!known_group || fx_streq((*each)->group, group)))
            fx_suggest(&nearest, (*each)->verb); /* Also for a verb without its group. */
        if (nearest.best != before)
            meant = cli_command_name(*each);
        before = nearest.best;
        if (!known_group)
            fx_suggest(&nearest, (*each)->group);
        if (nearest.best != before)
            meant = fx_label_printf("%s", (*each)->group);
    }
    fx_error_set(err, "unknown command '%s%s%s'", group, known_group ? " " : "",
                 known_group ? verb : "");
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s %s'?", fx_program(), meant.text);
    return FX_ERR_USAGE;
}

fx_status cli_find_command(const char *group, const char *verb, const cli_command **command,
                           fx_error *err)
{
    for (const cli_command *const *each = cli_commands; *each; each++) {
        *command = *each;
        if (fx_streq((*each)->group, group) &&
            (!(*each)->verb || (verb && fx_streq((*each)->verb, verb))))
            return FX_OK;
    }
    *command = NULL;
    return !verb && is_group(group) ? FX_OK : unknown_command(group, verb, err);
}

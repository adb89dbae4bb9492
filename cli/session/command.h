/* Commands. Each is one description, and one row in commands.c. */
#ifndef FX_CLI_SESSION_COMMAND_H
#define FX_CLI_SESSION_COMMAND_H

#include "cli/session/session.h"

#define CLI_ANY SIZE_MAX

typedef struct {
    const char *group, *verb; /* A command of one word has no verb. */
    const char *usage;        /* What follows the name. */
    const char *summary, *description, *examples;
    const cli_option *const *options; /* Ends with NULL. */
    const char *choices;              /* Of its operands, to complete; separated by spaces. */
    size_t min_operands, max_operands;
    /* To fail after having said why, return a status with the message left empty. */
    fx_status (*run)(cli_session *session, fx_error *err);
} cli_command;

extern const cli_command cmd_model_save, cmd_model_pack, cmd_model_inspect, cmd_model_verify,
    cmd_model_diff, cmd_model_hash, cmd_model_sign, cmd_model_tune, cmd_model_aggregate,
    cmd_plan_validate, cmd_plan_print, cmd_plan_hash, cmd_plan_freeze, cmd_plan_diff, cmd_plan_set,
    cmd_plan_upgrade, cmd_history_add, cmd_history_list, cmd_history_verify, cmd_history_sign,
    cmd_history_prune, cmd_history_watch, cmd_workspace_create, cmd_workspace_check,
    cmd_workspace_resume, cmd_key_generate, cmd_completion;

/* The status that stands for two. Being unable to finish outweighs any rejected input. */
static inline fx_status cli_worse(fx_status a, fx_status b)
{
    return FX_MAX(a == FX_ERR_BASE ? FX_ERR_DATA : a, b == FX_ERR_BASE ? FX_ERR_DATA : b);
}

/* The status of a command that has printed its own reasons. */
static inline fx_status cli_already_reported(fx_error *err, fx_status st)
{
    err->message[0] = '\0';
    return st;
}

#endif

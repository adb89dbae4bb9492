/* Runs a command over several models. */
#include "cli/input/each_model.h"

#include "cli/session/command.h"
#include "core/base/path.h"

fx_status cli_state_files(cli_session *session, const char *paths[static 3], fx_error *err)
{
    FX_TRY(cli_read_plan_if_any(session, err));
    if (!session->plan.root)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file, or run this in a workspace",
                                 "no model is named, and there is no " FX_PLAN_PATH
                                 " here or above");
    bool any = false;
    for (size_t i = 0; i < FX_COUNT(fx_state_names); i++) {
        paths[i] = NULL;
        if (fx_plan_state_setting(&session->plan, fx_state_names[i]))
            FX_TRY(cli_state_path(session, fx_state_names[i], &paths[i], err));
        if (paths[i] && !fx_path_exists(paths[i]))
            paths[i] = NULL;
        any |= paths[i] != NULL;
    }
    if (any)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("name a file; '%s model pack' writes the init file", fx_program()),
        "none of the state files of '%s' exists yet", session->plan.source->path);
}

fx_status cli_each_model(cli_session *session, cli_model_fn *visit, void *user, fx_error *err)
{
    const char *states[FX_COUNT(fx_state_names)];
    cli_list names = session->args.operands;
    if (names.count == 0) {
        FX_TRY(cli_state_files(session, states, err));
        names = (cli_list){states, FX_COUNT(states)};
    }
    fx_status worst = FX_OK;
    size_t keep = session->model_count;
    for (size_t i = 0; i < names.count; i++) {
        fx_status st = names.items[i] ? visit(session, names.items[i], user, err) : FX_OK;
        if (st != FX_OK)
            cli_report(err);
        worst = cli_worse(worst, st);
        cli_close_models(session, keep);
    }
    return cli_already_reported(err, worst);
}

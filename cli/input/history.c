/* Finds the history, and opens its rounds for any command. */
#include "cli/input/history.h"

#include <ctype.h>
#include <stdlib.h>

#include "core/base/path.h"
#include "pipelines/rounds/history/place.h"
#include "pipelines/rounds/state/state.h"

static const char *in_workspace(cli_session *session, const char *path)
{
    return session->plan.root ? fx_plan_resolve(&session->plan, path) : path;
}

fx_status cli_history_folder(cli_session *session, const char **folder, fx_error *err)
{
    FX_TRY(cli_read_plan_if_any(session, err));
    *folder = in_workspace(session, fx_history_place(in_workspace(session, FX_OLD_HISTORY_FOLDER)));
    return *folder ? FX_OK : fx_out_of_memory(err);
}

fx_status cli_open_history(cli_session *session, fx_error *err)
{
    const char *folder;
    FX_TRY(cli_history_folder(session, &folder, err));
    fx_history_release(&session->history);
    return fx_history_open(&session->history, folder, err);
}

fx_status cli_history_reading(cli_session *session, fx_read_options *options, fx_error *err)
{
    *options = (fx_read_options){.ctx = &session->ctx, .keys = &session->keys};
    return cli_offer_plans_key(session, err);
}

bool cli_looks_like_round(const char *name)
{
    if (fx_streq(name, "@last"))
        return true;
    return name[0] == '@' && isdigit((unsigned char)name[1]) &&
           !name[1 + strspn(name + 1, "0123456789.")];
}

bool cli_names_round(const char *name)
{
    return cli_looks_like_round(name) && !fx_path_exists(name);
}

static const fx_round *find_round(const fx_history *history, const char *name)
{
    if (fx_streq(name, "@last"))
        return fx_history_last(history);
    char *end;
    unsigned long number = strtoul(name + 1, &end, 10), run = *end ? strtoul(end + 1, &end, 10) : 0;
    return number <= INT32_MAX && !*end ? fx_history_find(history, (int32_t)number, run) : NULL;
}

fx_status cli_open_round(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    FX_TRY(cli_open_history(session, err));
    const fx_round *round = find_round(&session->history, name);
    if (!round)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("'%s history list' shows the rounds, and '%s history add' stores one",
                    fx_program(), fx_program()),
            "'%s' has no round %s", session->history.folder,
            fx_streq(name, "@last") ? "yet" : name + 1);
    fx_read_options options;
    if (fx_streq(name, "@last")) /* The newest may be the one whose line is damaged. */
        FX_TRY(fx_history_check_runs(&session->history, fx_round_after(round->round), err));
    FX_TRY(fx_history_check_runs(&session->history, round->round, err));
    FX_TRY(cli_history_reading(session, &options, err));
    *model = NULL;
    fx_status st = fx_history_load(&session->history, round, model, &options, err);
    return cli_adopt(session, st, model, err);
}

bool cli_is_in_history(const cli_session *session, const fx_model *model)
{
    const char *folder = session->history.folder;
    return folder && fx_starts_with(model->path, folder) && model->path[strlen(folder)] == '/';
}

fx_status cli_find_base_in_history(void *user, uint64_t checksum, fx_model **base, fx_error *err)
{
    cli_session *session = user;
    fx_history_source source = {.history = &session->history};
    FX_TRY(cli_open_history(session, err));
    if (session->history.count == 0)
        return FX_OK;
    FX_TRY(cli_history_reading(session, &source.options, err));
    FX_TRY(fx_history_find_base(&source, checksum, base, err));
    return *base ? cli_follow(session, *base, false, err) : FX_OK;
}

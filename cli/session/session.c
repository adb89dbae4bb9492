/* Sets up a command's surroundings, and owns its plan and its models. */
#include "cli/session/session.h"

#include <unistd.h>

#include "core/base/cpus.h"
#include "core/kernels/kernels.h"
#include "core/model/view.h"

static void warn(void *user, const char *message)
{
    (void)user;
    cli_log(CLI_WARNING, "%s", message);
}

fx_status cli_session_start(cli_session *session, fx_error *err)
{
    static _Atomic fx_readers readers; /* Shared by all sessions of the process's one command. */
    const cli_args *args = &session->args;
    double threads = fx_cpu_count();
    size_t level = cli_has(args, &opt_quiet) ? CLI_WARNING : CLI_INFO;
    FX_TRY(cli_integer(args, &opt_threads, 1, FX_MAX_THREADS, &threads, err));
    FX_TRY(cli_choice(args, &opt_log_level, &level, err));
    cli_set_level(cli_has(args, &opt_no_warnings) || level > CLI_ERROR ? CLI_ERROR
                                                                       : (cli_level)level,
                  cli_has(args, &opt_quiet));

    session->ctx = (fx_context){.threads = (unsigned)threads,
                                .strict = cli_has(args, &opt_strict),
                                .warn = warn,
                                .readers = &readers};
    cli_log(CLI_DEBUG, "using %u threads and the %s kernels", session->ctx.threads,
            fx_kernel()->name);
    if (isatty(STDERR_FILENO) && !cli_is_quiet())
        session->ctx.progress = cli_progress;
    cli_list key_files = cli_values(args, &opt_key_file);
    session->keys = (fx_keyring){.files = key_files.items, .file_count = key_files.count};
    if (cli_can_ask())
        session->keys.ask = cli_ask_passphrase;
    return FX_OK;
}

void cli_session_release(cli_session *session)
{
    cli_status_clear();
    session->lasting_models = 0;
    cli_close_models(session, 0);
    fx_bases_release(&session->bases);
    fx_history_release(&session->history);
    fx_keyring_release(&session->keys);
    fx_keyring_release(&session->audience);
    fx_plan_release(&session->plan);
    fx_arena_release(&session->arena);
}

fx_status cli_read_plan_if_any(cli_session *session, fx_error *err)
{
    const char *path = cli_value(&session->args, &opt_plan);
    if (session->plan.root)
        return FX_OK;
    if (!path)
        FX_TRY(fx_plan_locate(&path, &session->arena, err));
    if (!path)
        return FX_OK;
    cli_log(CLI_DEBUG, "using the plan '%s'", path);
    fx_status st = fx_plan_load(&session->plan, path, err);
    if (st != FX_OK)
        fx_plan_release(&session->plan);
    return st;
}

void cli_offer_key_of(cli_session *session, const fx_pipeline *pipeline)
{
    const fx_value *key_file = fx_pipeline_value(pipeline, "key_file");
    if (key_file && key_file->given)
        session->keys.default_file = key_file->texts[0];
}

fx_status cli_build_plan_pipeline(cli_session *session, fx_error *err)
{
    if (session->plan_sought)
        return FX_OK;
    FX_TRY(cli_read_plan_if_any(session, err));
    if (session->plan.root)
        FX_TRY(fx_plan_build(&session->plan, &session->planned, &session->ctx, err));
    cli_offer_key_of(session, &session->planned.pipeline);
    session->plan_sought = true;
    return FX_OK;
}

fx_status cli_offer_plans_key(cli_session *session, fx_error *err)
{
    if (session->keys.file_count)
        return FX_OK;
    fx_error problem = {0};
    fx_status st = cli_build_plan_pipeline(session, &problem);
    if (st == FX_OK || (st != FX_ERR_NOMEM && fx_keyring_has_own_source(&session->keys)))
        return FX_OK;
    *err = problem;
    return st;
}

static fx_status find_plan(void *user, const fx_pipeline **pipeline, fx_error *err)
{
    cli_session *session = user;
    *pipeline = &session->planned.pipeline;
    return cli_build_plan_pipeline(session, err);
}

fx_status cli_follow(cli_session *session, const fx_model *model, bool is_input, fx_error *err)
{
    return fx_lineage_add(&session->lineage, fx_stanzas_of(fx_packing_of(model)), is_input,
                          &session->arena, err);
}

fx_secrecy_facts cli_secrecy_facts(cli_session *session, fx_file_purpose purpose, const char *path)
{
    return (fx_secrecy_facts){purpose,
                              path,
                              .offered = &session->keys,
                              .lineage = session->lineage,
                              .find_plan = find_plan,
                              .user = session};
}

fx_status cli_state_path(cli_session *session, const char *state_name, const char **path,
                         fx_error *err)
{
    FX_TRY(cli_read_plan_if_any(session, err));
    if (!session->plan.root)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "name a file, or run this in a workspace",
            "there is no " FX_PLAN_PATH " here or above to say which file '%s' is", state_name);
    const fx_node *setting = fx_plan_state_setting(&session->plan, state_name);
    if (!setting)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name a file, or add that aggregator setting",
                                 "'%s' has no %s_state_path", session->plan.source->path,
                                 state_name);
    *path = fx_plan_resolve(&session->plan, setting->text);
    return *path ? FX_OK : fx_out_of_memory(err);
}

fx_status cli_adopt(cli_session *session, fx_status opened, fx_model **model, fx_error *err)
{
    fx_model **models =
        fx_arena_grow(&session->arena, session->models, session->model_count, sizeof(fx_model *));
    if (models)
        session->models = models;
    if (opened == FX_OK && models) {
        models[session->model_count++] = *model;
        return FX_OK;
    }
    fx_model_free(*model);
    *model = NULL;
    return opened == FX_OK ? fx_out_of_memory(err) : opened;
}

fx_status cli_view(cli_session *session, const fx_model *base, fx_model **view, fx_error *err)
{
    return cli_adopt(session, fx_view_new(view, base, err), view, err);
}

void cli_close_models(cli_session *session, size_t keep)
{
    while (session->model_count > FX_MAX(keep, session->lasting_models))
        fx_model_free(session->models[--session->model_count]);
}

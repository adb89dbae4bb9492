/* Sets up a command's surroundings, and opens its inputs. */
#include "cli/session.h"

#include <unistd.h>

#include "cli/history/history.h"
#include "cli/model/bases.h"
#include "cli/term/passphrase.h"
#include "cli/term/progress.h"
#include "core/base/path.h"
#include "core/base/pool.h"
#include "core/base/spool.h"
#include "core/kernels/kernels.h"
#include "core/model/view.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/encrypted.h"

static void warn(void *user, const char *message)
{
    (void)user;
    cli_log(CLI_WARNING, "%s", cli_with_flags(message).text);
}

fx_status cli_session_start(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    double threads = fx_cpu_count();
    size_t level = cli_has(args, &opt_quiet) ? CLI_WARNING : CLI_INFO;
    FX_TRY(cli_integer(args, &opt_threads, 1, FX_MAX_THREADS, &threads, err));
    FX_TRY(cli_choice(args, &opt_log_level, &level, err));
    cli_set_level(cli_has(args, &opt_no_warnings) || level > CLI_ERROR ? CLI_ERROR
                                                                       : (cli_level)level,
                  cli_has(args, &opt_quiet));

    session->ctx = (fx_context){
        .threads = (unsigned)threads, .strict = cli_has(args, &opt_strict), .warn = warn};
    cli_log(CLI_DEBUG, "using %u threads and the %s kernels", session->ctx.threads,
            fx_kernel()->name);
    if (isatty(STDERR_FILENO) && !cli_is_quiet())
        session->ctx.progress = cli_progress;
    session->bases = (fx_bases){.find_elsewhere = cli_find_base_in_history, .user = session};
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
    session->plan.release = FX_LATEST_RELEASE;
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

fx_status cli_model_slot(cli_session *session, fx_model ***slot, fx_error *err)
{
    fx_model **models =
        fx_arena_grow(&session->arena, session->models, session->model_count, sizeof(fx_model *));
    if (!models)
        return fx_out_of_memory(err);
    session->models = models;
    *slot = &models[session->model_count++];
    **slot = NULL;
    return FX_OK;
}

fx_status cli_view(cli_session *session, const fx_model *base, fx_model **view, fx_error *err)
{
    fx_model **slot;
    FX_TRY(cli_model_slot(session, &slot, err));
    FX_TRY(fx_view_new(slot, base, err));
    *view = *slot;
    return FX_OK;
}

void cli_close_models(cli_session *session, size_t keep)
{
    while (session->model_count > FX_MAX(keep, session->lasting_models))
        fx_model_free(session->models[--session->model_count]);
}

fx_status cli_model_path(cli_session *session, const char *name, const char **path, fx_error *err)
{
    *path = name;
    bool names_state = fx_word_in(name, "init best last") && !fx_path_is_file(name);
    return names_state ? cli_state_path(session, name, path, err) : FX_OK;
}

static fx_status open_model(cli_session *session, const char *name, const char *select,
                            bool partial, fx_model **model, fx_error *err)
{
    if (cli_names_round(name))
        return cli_open_round(session, name, model, err);
    FX_TRY(cli_model_path(session, name, &name, err));
    fx_model **slot;
    FX_TRY(cli_model_slot(session, &slot, err));
    FX_TRY((fx_is_stream(name) ? fx_model_open_stream : fx_model_open)(
        slot, name, &(fx_read_options){&session->ctx, &session->keys, select, partial}, err));
    *model = *slot;
    cli_log(CLI_DEBUG, "'%s' is %s, with %zu tensors", name, (*model)->format, (*model)->count);
    return FX_OK;
}

fx_status cli_open_model(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    return open_model(session, name, cli_value(&session->args, &opt_select), false, model, err);
}

fx_status cli_open_partial(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    return open_model(session, name, cli_value(&session->args, &opt_select), true, model, err);
}

fx_status cli_open_reference(cli_session *session, const char *name, fx_model **model,
                             fx_error *err)
{
    fx_status st = open_model(session, name, NULL, true, model, err);
    if (st == FX_ERR_DATA && cli_has(&session->args, &opt_select))
        st = cli_open_partial(session, name, model, err);
    if (st == FX_OK)
        fx_model_warn_of_omissions(*model, &session->ctx);
    return st;
}

bool cli_is_encrypted(const fx_model *model)
{
    const fx_packing *packing = fx_packing_of(model);
    return packing && packing->encrypted;
}

fx_status cli_find_key(cli_session *session, const fx_model *model, fx_error *err)
{
    if (!cli_is_encrypted(model))
        return FX_OK;
    if (!fx_keyring_has_own_source(&session->keys))
        FX_TRY(cli_build_plan_pipeline(session, err));
    if (fx_packing_of(model)->compact)
        return fx_note_of(model, &(const fx_note *){0}, err);

    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, model, model->tensors, err);
    fx_reader_free(reader);
    return st;
}

fx_status cli_unlock(cli_session *session, const fx_model *model, fx_error *err)
{
    size_t recipients = 0;
    for (fx_cursor stanzas = fx_encrypted_stanzas(fx_packing_of(model));
         fx_recipients_next(&stanzas, &(fx_label){""});)
        recipients++;
    session->most_recipients = FX_MAX(session->most_recipients, recipients);
    FX_TRY(cli_find_key(session, model, err));
    FX_TRY(fx_appendix_unlock(model, err));
    if (!fx_lacks_base(model))
        return FX_OK;
    FX_TRY(cli_open_bases(session, err));
    return fx_bases_supply(&session->bases, model, &session->ctx, err);
}

fx_status cli_check_against_plan(cli_session *session, const fx_model *model, fx_error *err)
{
    const fx_plan_pipeline *planned = &session->planned;
    const fx_packing *packing = fx_packing_of(model);
    if (!session->plan.root)
        return FX_OK;
    const char *plan_path = session->plan.source->path;
    if (fx_pipeline_encrypts(&planned->pipeline) && !cli_is_encrypted(model))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "anyone could have written it; if you trust it, encrypt it with 'fx model pack'",
            "'%s' is not encrypted, and '%s' says that models are", model->path, plan_path);
    if (!packing || cli_is_in_history(session, model))
        return FX_OK;
    if (planned->custom)
        return fx_warn_or_reject(
            &session->ctx, err,
            "'%s' names the custom pipeline '%s', which fx cannot run; '%s' has the "
            "layout of '%s', "
            "and decoding that does not undo anything else the class did",
            plan_path, planned->custom, model->path, fx_packing_name(packing).text);
    fx_pipeline for_state = fx_plan_state_pipeline(&session->plan, &planned->pipeline);
    if (fx_packed_by(model, &planned->pipeline) || fx_packed_by(model, &for_state))
        return FX_OK;
    return fx_warn_or_reject(&session->ctx, err,
                             "'%s' names the pipeline '%s', but '%s' was packed with '%s'",
                             plan_path, fx_pipeline_name(&planned->pipeline).text, model->path,
                             fx_packing_name(packing).text);
}

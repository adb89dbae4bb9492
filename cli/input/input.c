/* Opens a command's models, and finds their keys and bases. */
#include "cli/input/input.h"

#include "cli/input/checkpoint.h"
#include "cli/input/history.h"
#include "cli/session/allow.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "core/base/spool.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/unpack.h"

const cli_option opt_base = {
    "base", 0, "OLD", "the model that a difference is from; may be repeated", .repeats = true};

fx_status cli_model_path(cli_session *session, const char *name, const char **path, fx_error *err)
{
    *path = name;
    bool names_state = fx_word_in(name, "init best last") && !fx_path_is_file(name);
    return names_state ? cli_state_path(session, name, path, err) : FX_OK;
}

static fx_status open_model(cli_session *session, const char *name, fx_read_options options,
                            fx_model **model, fx_error *err)
{
    if (cli_names_round(name))
        return cli_open_round(session, name, model, err);
    FX_TRY(cli_model_path(session, name, &name, err));
    options.ctx = &session->ctx;
    options.keys = &session->keys;
    fx_status st =
        (fx_is_stream(name) ? fx_model_open_stream : fx_model_open)(model, name, &options, err);
    FX_TRY(cli_adopt(session, st, model, err));
    cli_log(CLI_DEBUG, "'%s' is %s, with %zu tensors", name, (*model)->format, (*model)->count);
    return FX_OK;
}

fx_status cli_open_as(cli_session *session, const char *name, fx_read_options options,
                      fx_model **model, fx_error *err)
{
    options.select = cli_value(&session->args, &opt_select);
    return open_model(session, name, options, model, err);
}

fx_status cli_open_model(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    return cli_open_as(session, name, (fx_read_options){0}, model, err);
}

fx_status cli_open_partial(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    return cli_open_as(session, name, (fx_read_options){.partial = true}, model, err);
}

fx_status cli_open_reference(cli_session *session, const char *name, fx_model **model,
                             fx_error *err)
{
    fx_status st = open_model(session, name, (fx_read_options){.partial = true}, model, err);
    if (st == FX_ERR_DATA && cli_has(&session->args, &opt_select))
        st = cli_open_partial(session, name, model, err);
    if (st == FX_OK)
        fx_model_warn_of_omissions(*model, &session->ctx);
    return st;
}

fx_status cli_find_key(cli_session *session, const fx_model *model, fx_error *err)
{
    if (!fx_is_encrypted(model))
        return FX_OK;
    FX_TRY(cli_follow(session, model, false, err));
    FX_TRY(cli_offer_plans_key(session, err));
    if (fx_packing_of(model)->compact)
        return fx_note_of(model, &(const fx_note *){0}, err);

    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, model, model->tensors, err);
    fx_reader_free(reader);
    return st;
}

/* Opens what --base offers, once. */
static fx_status open_bases(cli_session *session, fx_error *err)
{
    cli_list names = cli_values(&session->args, &opt_base);
    session->bases.find_elsewhere = cli_find_base_in_history;
    session->bases.user = session;
    for (size_t i = session->bases.count; i < names.count; i++) {
        fx_model *base;
        FX_TRY(cli_open_reference(session, names.items[i], &base, err));
        FX_TRY(cli_find_key(session, base, err));
        FX_TRY(fx_bases_offer(&session->bases, base, &session->arena, err));
        session->lasting_models = session->model_count;
    }
    return FX_OK;
}

fx_status cli_starting_model(cli_session *session, const fx_model **base, fx_error *err)
{
    FX_TRY(open_bases(session, err));
    return fx_bases_newest(&session->bases, base, &session->ctx, err);
}

fx_status cli_spare_bases(const cli_session *session, const char *path, fx_error *err)
{
    for (size_t i = 0; i < session->bases.count; i++)
        if (fx_path_same_file(path, session->bases.offers[i].model->path))
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "choose another name with -o",
                "'%s' is a base, and the difference could not be read without it", path);
    return FX_OK;
}

/* A custom class may do more than its layout shows, such as scale the values. */
static fx_status check_not_custom(cli_session *session, const fx_model *model, fx_error *err)
{
    if (!session->planned.custom)
        return FX_OK;
    fx_error_set(err,
                 "'%s' names the custom pipeline '%s', which fx cannot run; '%s' has the layout of "
                 "'%s', and decoding that does not undo anything else the class did",
                 session->plan.source->path, session->planned.custom, model->path,
                 fx_packing_name(fx_packing_of(model)).text);
    fx_error_hint(err, "unpack the file with OpenFL, which can run the class");
    return cli_refuse_unless_allowed(&session->args, "custom-pipeline", err);
}

fx_status cli_check_ordered(const cli_session *session, fx_error *err)
{
    if (!session->disorder.message[0])
        return FX_OK;
    *err = session->disorder;
    fx_error_hint(err, "give --into a Keras file of the same model, or --like an .h5 of it");
    return cli_refuse_unless_allowed(&session->args, "unordered", err);
}

fx_status cli_unlock(cli_session *session, const fx_model *model, fx_error *err)
{
    const fx_packing *packing = fx_packing_of(model);
    if (model->unordered)
        fx_error_set(&session->disorder,
                     "'%s' does not record the order of the layers in '%s', so the output would "
                     "be right only when loaded by name",
                     model->path, model->unordered);
    /* A plan that is broken has nothing to say of the file. */
    if (packing && !packing->sealed && cli_build_plan_pipeline(session, &(fx_error){0}) == FX_OK &&
        session->plan.root) {
        FX_TRY(check_not_custom(session, model, err));
        FX_TRY(cli_check_not_cut(session, model, err));
    }
    FX_TRY(cli_follow(session, model, true, err));
    FX_TRY(cli_find_key(session, model, err));
    FX_TRY(fx_appendix_unlock(model, err));
    if (!fx_lacks_base(model))
        return FX_OK;
    FX_TRY(open_bases(session, err));
    return fx_bases_supply(&session->bases, model, &session->ctx, err);
}

fx_status cli_check_against_plan(cli_session *session, const fx_model *model, fx_error *err)
{
    const fx_plan_pipeline *planned = &session->planned;
    const fx_packing *packing = fx_packing_of(model);
    if (!session->plan.root)
        return FX_OK;
    const char *plan_path = session->plan.source->path, *database;
    FX_TRY(cli_find_database(session, &database, err));
    if (database && fx_path_same_file(database, model->path)) /* No pipeline applies to it. */
        return FX_OK;
    fx_read_options demand = {.encrypted_only = fx_pipeline_encrypts(&planned->pipeline)};
    fx_status st = fx_check_secrecy(&demand, fx_is_encrypted(model), err);
    FX_TRY(fx_wrap(err, st, "'%s' does not fit '%s'", model->path, plan_path));
    if (!packing || planned->custom || cli_is_in_history(session, model))
        return FX_OK;
    fx_pipeline for_state = fx_plan_state_pipeline(&session->plan, &planned->pipeline);
    if (fx_packed_by(model, &planned->pipeline) || fx_packed_by(model, &for_state))
        return FX_OK;
    return fx_warn_or_reject(&session->ctx, err,
                             "'%s' names the pipeline '%s', but '%s' was packed with '%s'",
                             plan_path, fx_pipeline_name(&planned->pipeline).text, model->path,
                             fx_packing_name(packing).text);
}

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

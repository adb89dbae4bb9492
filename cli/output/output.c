/* Writes a command's model. */
#include "cli/output/output.h"

#include "cli/input/input.h"
#include "cli/output/summary.h"
#include "core/base/json.h"
#include "core/base/path.h"
#include "core/formats/shards/shards.h"
#include "core/model/metadata.h"
#include "core/model/rearrange.h"
#include "pipelines/pbuf/output_pipeline.h"

const cli_option opt_recipient = {"recipient", 0, "KEY",
                                  "encrypt for this public key, or its file; may be repeated",
                                  .repeats = true};

const char *cli_output_path(const cli_args *args, const cli_option *option)
{
    const char *path = cli_value(args, option);
    return path && fx_streq(path, "-") ? "/dev/stdout" : path;
}

fx_status cli_choose_pipeline(cli_session *session, cli_output *output, fx_error *err)
{
    const char *spec = cli_value(&session->args, &opt_pipeline);
    output->from_spec = spec;
    if (spec) {
        fx_status st = fx_pipeline_parse(&output->asked, spec, &session->arena, err);
        /* Its key may open the input too, unless a plan's is there for that. */
        cli_offer_key_of(session, &output->asked);
        return fx_wrap(err, st, "--pipeline");
    }
    FX_TRY(cli_build_plan_pipeline(session, err));
    output->asked = session->planned.pipeline;
    return FX_OK;
}

static const fx_format *framework_format(const fx_plan *plan, const fx_model *model)
{
    const char *runner = fx_node_text(fx_node_find(plan->root, "task_runner.template"));
    if (model->count == 1 && fx_tensor_carries_text(model->tensors))
        return &fx_format_xgboost;
    if (fx_model_is_positional(model) || fx_node_get(plan->root, "connector"))
        return &fx_format_npz;
    return fx_model_has_layer_names(model) && !(runner && strcasestr(runner, "torch"))
               ? &fx_format_keras
               : &fx_format_pytorch;
}

fx_status cli_settle_format(cli_session *session, const fx_model *model, cli_output *output,
                            fx_error *err)
{
    if (output->format)
        return FX_OK;
    output->format = framework_format(&session->plan, model);
    bool is_stream = !cli_can_be_file(output->path) && !fx_path_is_folder(output->path);
    if (output->format == &fx_format_keras && !is_stream)
        output->path = fx_arena_printf(&session->arena, "%s.h5", output->path); /* Keras insists. */
    return output->path ? FX_OK : fx_out_of_memory(err);
}

fx_status cli_settle_pipeline(cli_session *session, cli_output *output, fx_file_purpose purpose,
                              fx_error *err)
{
    const fx_pipeline *planned = &session->planned.pipeline;
    fx_pipeline planned_whole = fx_plan_state_pipeline(&session->plan, planned);
    fx_output_facts facts = {.format = output->format,
                             .spec = output->from_spec ? &output->asked : NULL,
                             .plan_path = session->plan.root ? session->plan.source->path : NULL,
                             .planned = planned,
                             .planned_whole = &planned_whole,
                             .input = output->input,
                             .base = output->base,
                             .unpacks = output->unpacks,
                             .is_average = output->is_average,
                             .has_map = output->has_map};
    output->pipeline = fx_output_pipeline(&facts);

    cli_list recipients = cli_values(&session->args, &opt_recipient);
    fx_secrecy_facts secrecy = cli_secrecy_facts(session, purpose, output->path);
    secrecy.origin = facts.spec ? FX_BY_SPEC : facts.plan_path ? FX_BY_PLAN : FX_BY_DEFAULT;
    secrecy.recipients = recipients.items;
    secrecy.recipient_count = recipients.count;
    secrecy.asks_passphrase = cli_has(&session->args, &opt_passphrase);
    return fx_secrecy_decide(&output->pipeline, &session->audience, &secrecy, &session->ctx, err);
}

static fx_status check_options(const cli_session *session, const cli_output *output, fx_error *err)
{
    if (cli_has(&session->args, &opt_flat) && output->format != &fx_format_pytorch)
        return fx_fail(err, FX_ERR_USAGE, "--flat is for PyTorch output, and '%s' is %s",
                       output->path, output->format->name);
    if (output->format == &fx_format_pbuf && !output->from_spec && session->planned.custom)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("choose one of fx's with '%s model pack --pipeline'", fx_program()),
            "'%s' names the custom pipeline '%s', which fx cannot run", session->plan.source->path,
            session->planned.custom);
    return FX_OK;
}

/* A model of that name may be there as one file, or as shards. */
static fx_status ask_to_replace(cli_session *session, cli_output *output, fx_error *err)
{
    const char *index = fx_arena_printf(&session->arena, "%s" FX_INDEX_SUFFIX, output->path);
    if (!index)
        return fx_out_of_memory(err);
    const char *old = output->path;
    if (!fx_path_is_file(old) && fx_path_exists(output->entry_path))
        old = output->entry_path;
    else if (!fx_path_exists(old) && fx_format_has_shards(output->format) && fx_path_is_file(index))
        old = index;
    return cli_may_replace(session, old, &output->replace, err);
}

fx_status cli_prepare_output(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err)
{
    FX_TRY(check_options(session, output, err));
    FX_TRY(cli_entry_path(session, model, output, &output->entry_path, err));
    FX_TRY(ask_to_replace(session, output, err));
    FX_TRY(cli_settle_pipeline(session, output, FX_FILE_OUTPUT, err));
    return cli_check_metadata(&session->args, output, err);
}

/* --metadata may name a round, which takes the place of the model's. */
static fx_status find_stored_round(cli_session *session, const fx_model *model,
                                   const json_t *metadata, cli_output *output, fx_error *err)
{
    fx_model *stored;
    FX_TRY(cli_view(session, model, &stored, err));
    FX_TRY(fx_metadata_update(stored, metadata, err));
    output->has_round =
        output->format == &fx_format_pbuf || (stored->has_round && cli_holds_round(output));
    output->round = stored->round;
    return FX_OK;
}

fx_status cli_write_prepared(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err)
{
    FX_TRY(cli_check_usable(session, model, output, err));
    /* A proto for a plan, or in a workspace, is for OpenFL, which reads each tensor by itself. */
    const char *plan = cli_value(&session->args, &opt_plan);
    if (!plan)
        FX_TRY(fx_plan_locate(&plan, &session->arena, err));
    fx_pack_options packing = {&output->pipeline, &session->audience, .base = output->base,
                               .compact_if_tied = !plan && !session->plan.root,
                               .overrun = &output->overrun};
    fx_write_options options = {.ctx = &session->ctx,
                                .replace = output->replace,
                                .companions = output->companions,
                                .companion_count = output->companion_count,
                                .before_commit = output->before_commit,
                                .user = output->user,
                                .template = output->template,
                                .max_shard_size = output->max_shard_size,
                                .adapter_config = output->adapter_config,
                                .particulars = &packing};
    if (output->residual)
        fx_residual_attach(output->residual, &packing);
    json_t *metadata;
    fx_status st = cli_given_metadata(&session->args, &metadata, err);
    options.metadata = metadata;
    if (st == FX_OK)
        st = find_stored_round(session, model, metadata, output, err);
    if (st == FX_OK)
        st = fx_model_save(model, output->path, output->format, &options, &output->size, err);
    json_decref(metadata);
    if (st == FX_OK)
        cli_warn_of_misleading_name(output);
    return st;
}

/* `fx model save` and `fx model pack`. They differ only in which side the plan describes. */
#include "cli/input/checkpoint.h"
#include "cli/input/input.h"
#include "cli/model/masked.h"
#include "cli/output/companion.h"
#include "cli/output/destination.h"
#include "cli/output/editing.h"
#include "cli/output/summary.h"
#include "cli/output/target.h"
#include "cli/session/allow.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "core/formats/shards/adapter.h"
#include "core/model/keras_names.h"
#include "core/model/rearrange.h"
#include "core/model/roles.h"
#include "core/model/view.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/masked.h"

#define DEFAULT_OUTPUT "output_model"

static const cli_option opt_input = {
    "input", 'i', "MODEL", "the model: a file, or best, last, init, @N or @last", .required = true};
static const cli_option opt_saved = {"output", 'o', "OUT",
                                     .help = "where to write (default: " DEFAULT_OUTPUT ")"};
static const cli_option opt_packed = {
    "output", 'o', "OUT", .help = "where to write (default: the plan's init_state_path)"};
static const cli_option opt_cols = {
    "cols-config", 'c', "FILE", "accepted as in OpenFL, and not needed", .aliases = "cols_config"};
static const cli_option opt_data = {"data-config", 'd', "FILE", "likewise",
                                    .aliases = "data_config"};
static const cli_option opt_shape = {
    "input-shape", 'f', "SHAPE", "likewise", .aliases = "input_shape", .repeats = true};

static const cli_option opt_restore = {
    "like", 0, "REF",
    .help = "take the dtypes and order of this model, and check names and shapes against it"};
static const cli_option opt_positional = {
    "positional", .help = "name the tensors arr_0, arr_1, ..., as Flower does"};

#define EDITING_OPTIONS &opt_select, &opt_restore, CLI_EDITING_OPTIONS, &opt_positional

static fx_status edit(cli_session *session, fx_model *model, fx_error *err)
{
    const cli_args *args = &session->args;
    size_t count = model->count;
    bool drops_names = cli_has(args, &opt_positional);
    if (drops_names && !cli_has(args, &opt_restore))
        FX_TRY(fx_view_order_as_arrays(model, fx_view_base(model), NULL, err));
    FX_TRY(cli_select_tensors(session, &model, 1, err));
    if (cli_has(args, &opt_restore)) {
        fx_model *reference;
        FX_TRY(cli_open_reference(session, cli_value(args, &opt_restore), &reference, err));
        FX_TRY(fx_view_like(model, reference, model->count < count, err));
        if (!reference->unordered)
            session->disorder = (fx_error){0};
        FX_TRY(fx_view_keep_precision(model, &(const fx_tensor *){0}, &session->ctx, err));
        if (drops_names)
            FX_TRY(fx_view_order_as_arrays(model, reference, NULL, err));
    }
    return drops_names ? fx_view_positional(model, err) : FX_OK;
}

static fx_status write_with_residual(cli_session *session, const fx_model *input,
                                     const fx_model *model, cli_output *output, fx_error *err)
{
    fx_state_record step = {.has_round = cli_has(&session->args, &opt_round),
                            .round = model->round};
    FX_TRY(fx_checksum_of(input, &step.inputs, &session->ctx, err));
    if (output->base) {
        FX_TRY(fx_checksum_of(output->base, &step.base, &session->ctx, err));
        fx_state_infer_round(&step, output->base);
    }
    return cli_write_with_residual(session, model, step, output, err);
}

/* Under a plan the config is in the code that all sites share. */
static fx_status place_adapter_config(cli_session *session, const fx_model *model,
                                      cli_output *output, fx_error *err)
{
    const char *config = fx_adapter_config_of(model);
    output->adapter_config = cli_is_adapter_folder(output) ? config : NULL;
    if (!config || output->format != &fx_format_pbuf || cli_holds_metadata(output) ||
        (session->plan.root && !output->from_spec))
        return FX_OK;
    fx_error_set(err,
                 "'%s' has no place for the config of '%s', which gives its factors their scale",
                 output->path, model->path);
    fx_error_hint(err, "choose a --pipeline with 'zstd', 'quantize' or 'encrypted'");
    return cli_refuse_unless_allowed(&session->args, "no-config", err);
}

/* Under a plan that masks, only the init file is packed as a model. */
static bool is_upload(const cli_args *args, const cli_output *output)
{
    return fx_pipeline_masks(&output->asked) && !output->unpacks &&
           (output->from_spec || cli_has(args, &opt_packed));
}

static fx_status convert(cli_session *session, fx_model *input, cli_output *output, fx_error *err)
{
    double round = input->round;
    fx_model *model;
    if (output->base && output->base->has_round)
        round = FX_MAX(input->round, fx_round_after(output->base->round));
    FX_TRY(cli_integer(&session->args, &opt_round, 0, INT32_MAX, &round, err));
    FX_TRY(cli_check_not_behind(session, input, cli_value(&session->args, &opt_input), err));
    FX_TRY(cli_unlock(session, input, err));
    FX_TRY(fx_roles_settle(input, input, err));
    FX_TRY(cli_view(session, input, &model, err));
    model->round = (int32_t)round;
    fx_view_refuse_overflow(model);
    FX_TRY(edit(session, model, err));
    if (fx_packing_of(input))
        FX_TRY(cli_settle_adapter_folder(session, model, output, err));
    FX_TRY(cli_settle_format(session, model, output, err));
    if (output->template && !fx_path_same_file(input->path, output->template->path))
        FX_TRY(cli_check_old_weights(&session->args, output->template, err));
    if (!output->template) /* Which knows what is to become an integer. */
        FX_TRY(cli_cast_floats(&session->args, model, err));
    const fx_model *edited = model;
    FX_TRY(cli_fit_template(session, &model, output, err));

    if (is_upload(&session->args, output))
        return cli_write_masked(session, model, output, err);
    if (cli_has(&session->args, &opt_site_weight))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give the weights to 'aggregate' with -w",
                                 "--weight is only for an upload of the pipeline 'masked'");
    output->input = input;
    FX_TRY(cli_check_residual(&session->args, output, err));
    FX_TRY(cli_prepare_output(session, model, output, err));
    FX_TRY(place_adapter_config(session, model, output, err));
    cli_keep_float64(model, output);
    if (cli_has(&session->args, &opt_residual))
        FX_TRY(write_with_residual(session, input, model, output, err));
    else
        FX_TRY(cli_write_prepared(session, model, output, err));
    fx_view_report_casts(model, &session->ctx);
    if (edited != model)
        fx_view_report_casts(edited, &session->ctx);
    cli_note_dropped(input, output);
    cli_print_summary(model, output);
    return cli_check_unspoiled(output, err);
}

static fx_status save(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    cli_output output = {.path = cli_has(args, &opt_saved) ? cli_output_path(args, &opt_saved)
                                                           : DEFAULT_OUTPUT,
                         .unpacks = true};
    FX_TRY(cli_choose_destination(session, &output, err));
    FX_TRY(cli_choose_pipeline(session, &output, err));

    fx_model *input;
    FX_TRY(cli_open_partial(session, cli_value(args, &opt_input), &input, err));
    FX_TRY(cli_check_against_plan(session, input, err));
    return convert(session, input, &output, err);
}

static fx_status default_pack_path(cli_session *session, const char **path, fx_error *err)
{
    fx_status st = cli_state_path(session, "init", path, err);
    if (st == FX_ERR_DATA && !session->plan.root && !cli_has(&session->args, &opt_plan))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give -o OUT.pbuf",
                                 "no output is named, and there is no plan to name one");
    FX_TRY(st);
    const char *folder = fx_path_parent(&session->arena, *path);
    return folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err);
}

static fx_status choose_base(cli_session *session, const fx_model *input, cli_output *output,
                             fx_error *err)
{
    if (!output->path)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give -o OUT.pbuf",
                                 "no output is named, and a difference cannot be the init file");
    FX_TRY(cli_unlock(session, input, err));
    FX_TRY(cli_starting_model(session, &output->base, err));
    return cli_spare_bases(session, output->path, err);
}

/* A Keras 3 weight keeps a longer name than 'layer/weight' only if that one would not be unique. */
static void warn_of_keras_names(const fx_model *input)
{
    for (size_t i = 0; fx_starts_with(input->format, "keras") && i < input->count; i++) {
        const char *name = input->tensors[i].name;
        if (fx_is_keras2_name(name) || strchr(name, '/') == strrchr(name, '/'))
            continue;
        cli_log(CLI_WARNING,
                "the Keras runner of OpenFL 1.7 will not find '%s': it names weights "
                "'layer/weight', and cannot tell those of this layer apart",
                name);
        return;
    }
}

static fx_status pack(cli_session *session, fx_error *err)
{
    cli_output output = {.path = cli_output_path(&session->args, &opt_packed),
                         .format = &fx_format_pbuf};
    const fx_format *by_name = NULL;
    if (output.path && fx_format_for_output(output.path, NULL, &by_name, err) == FX_OK && by_name &&
        by_name != output.format)
        return fx_fail_with_hint(
            err, FX_ERR_USAGE,
            FX_HINT("end the name in .pbuf, or use '%s model save'", fx_program()),
            "pack writes a proto, and '%s' is named like %s", output.path, by_name->name);
    FX_TRY(cli_choose_pipeline(session, &output, err));

    fx_model *input;
    FX_TRY(cli_open_partial(session, cli_value(&session->args, &opt_input), &input, err));
    if (cli_has(&session->args, &opt_base))
        FX_TRY(choose_base(session, input, &output, err));
    if (!output.path)
        FX_TRY(default_pack_path(session, &output.path, err));
    warn_of_keras_names(input);
    return convert(session, input, &output, err);
}

const cli_command cmd_model_save = {
    .group = "model",
    .verb = "save",
    .usage = "-i MODEL [-o OUT] [OPTION...]",
    .summary = "unpack a model into a format to train with",
    .description =
        "Runs the backward pass of the pipeline that packed MODEL, and writes the result in "
        "the format that OUT's extension names. The plan describes the input: if the file "
        "shows another pipeline, fx follows the file and warns.",
    .examples = "fx model save -i save/best.pbuf -o model.pt\n"
                "fx model save -i best -o model.safetensors --key-file keys/model.key\n",
    .options = (const cli_option *const[]){&opt_input, &opt_saved, &opt_base, &opt_plan,
                                           CLI_DESTINATION_OPTIONS, &opt_recipient, &opt_strict,
                                           &opt_force, EDITING_OPTIONS, &opt_cols, &opt_data,
                                           &opt_shape, NULL},
    .run = save,
};

const cli_command cmd_model_pack = {
    .group = "model",
    .verb = "pack",
    .usage = "-i MODEL [-o OUT.pbuf] [-p PLAN | --pipeline SPEC] [OPTION...]",
    .summary = "pack a model into a proto, through a pipeline",
    .description =
        "Runs a pipeline's forward pass on MODEL, which may have any format or pipeline. The "
        "plan describes the output. A SPEC is stages joined by '+', each with its settings "
        "after a ':' and joined by ','. With --base it stores only the difference from that model.",
    .examples = "fx model pack -i pretrained.safetensors\n"
                "fx model pack -i best -o small.pbuf --pipeline quantize:bits=4\n"
                "fx model pack -i last --base init -o step.pbuf --pipeline quantize:bits=0.5\n"
                "fx model pack -i best -o safe.pbuf --pipeline zstd+encrypted --key-file m.key\n",
    .options = (const cli_option *const[]){&opt_input, &opt_packed, &opt_base, &opt_residual,
                                           &opt_plan, &opt_pipeline, &opt_recipient, &opt_round,
                                           &opt_site_weight, &opt_force, EDITING_OPTIONS, NULL},
    .run = pack,
};

/* Turns the flags into a request for an upload, and commits that with the residual. */
#include "cli/model/masked.h"

#include "cli/output/companion.h"
#include "cli/output/summary.h"
#include "pipelines/model_file.h"
#include "pipelines/rounds/masks/site.h"

const cli_option opt_round = {
    "round", 0, "N",
    .help = "the round number to store (default: the input's, or the base's plus one)"};
const cli_option opt_site_weight = {"weight", 0, "W",
                                    .help = "under masked: the site's weight, such as its samples"};

static fx_status check_flags(const cli_args *args, const cli_output *output, fx_error *err)
{
    bool has_round = cli_has(args, &opt_round) || (output->base && output->base->has_round);
    const char *missing = !output->base                      ? "--base, the round's shared model"
                          : !has_round                       ? "--round, since the base has none"
                          : !cli_has(args, &opt_site_weight) ? "--weight, such as its samples"
                          : !cli_has(args, &opt_residual)    ? "--residual, one file for the run"
                                                             : NULL;
    if (!missing)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             "give --base ROUND --round N --weight W --residual FILE; or, for a "
                             "model that need not be masked, --pipeline zstd",
                             "the pipeline 'masked' makes a site's upload, which needs %s",
                             missing);
}

static fx_status feed(void *packer, const fx_packed_chunk *packed, fx_error *err)
{
    fx_status st = fx_packer_feed(packer, packed->lost, err);
    return fx_wrap(err, st, "cannot write the residual");
}

static fx_status save_upload(cli_session *session, const fx_model *upload, cli_output *output,
                             fx_error *err)
{
    fx_pipeline exact = fx_pipeline_exact(&output->pipeline);
    fx_pack_options packing = {&exact, &session->audience, .compact = true, .in_haste = true};
    fx_write_options options = {.ctx = &session->ctx,
                                .replace = output->replace,
                                .companions = output->companions,
                                .companion_count = output->companion_count,
                                .particulars = &packing};
    return fx_model_save(upload, output->path, output->format, &options, &output->size, err);
}

static fx_status write_upload(cli_session *session, fx_masking_request request, cli_output *output,
                              fx_error *err)
{
    cli_companion file = {cli_value(&session->args, &opt_residual), .kind = FX_KIND_SENDER};
    fx_masking masking = {0};
    fx_state_writer writer = {0};
    request.last = &file.last;
    fx_status st = cli_companion_open(&file, session, output, err);
    if (st == FX_OK)
        st = fx_masking_begin(&masking, &request, err);
    if (st == FX_OK)
        st = fx_state_writer_init(&writer, &masking.next, &file.target, &session->ctx, err);
    if (st == FX_OK)
        st = fx_masking_run(&masking, feed, writer.packer, err);
    if (st == FX_OK)
        st = save_upload(session, masking.upload, output, err);
    if (st == FX_OK && cli_wants_summary(output))
        printf("Wrote %s: the masked upload of site %s, one of %zu, for round %d; %s, %.2f bits a "
               "value%s\n",
               cli_safe(output->path), fx_key_id_label(masking.key->id).text, request.roster->count,
               request.round, cli_size(output->size).text,
               8 * (double)output->size / (double)FX_MAX(fx_model_values(request.base), 1),
               masking.map.is_first ? ", as the base has no map for this roster and bits" : "");
    fx_state_writer_release(&writer);
    fx_masking_release(&masking);
    cli_companion_release(&file);
    return st;
}

fx_status cli_write_masked(cli_session *session, fx_model *model, cli_output *output, fx_error *err)
{
    const cli_args *args = &session->args;
    cli_list key_files = cli_values(args, &opt_key_file);
    fx_roster roster;
    fx_masking_request request = {.pipeline = &output->asked,
                                  .roster = &roster,
                                  .key_files = key_files.items,
                                  .key_file_count = key_files.count,
                                  .model = model,
                                  .base = output->base,
                                  .round = model->round,
                                  .subject = "",
                                  .ctx = &session->ctx};
    FX_TRY(check_flags(args, output, err));
    if (!cli_has(args, &opt_round)) /* The model's own may differ from site to site. */
        request.round = fx_round_after(output->base->round);
    if (!fx_parse_number(cli_value(args, &opt_site_weight), &request.weight))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give the site's number of samples",
                                 "--weight must be a number, not '%s'",
                                 cli_value(args, &opt_site_weight));
    FX_TRY(fx_roster_load(&roster, fx_masked_text(&output->asked, FX_MASKED_ROSTER), err));
    FX_TRY(fx_model_index_names(model, err));

    /* The site's own key may open the base, but it is no sign that the upload is to be encrypted.
     */
    if (key_files.count == 1 && !fx_pipeline_encrypts(&output->asked)) {
        FX_TRY(fx_keyring_load(&session->keys, &(fx_context){0}, err));
        session->keys.file_count = 0;
    }
    FX_TRY(cli_prepare_output(session, model, output, err));
    FX_TRY(write_upload(session, request, output, err));
    return cli_check_unspoiled(output, err);
}

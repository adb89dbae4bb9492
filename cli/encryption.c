/* A key or a passphrase on the command line may be there to open the input. Any other request for
 * encryption is met or refused: nothing falls back to plain output. */
#include "cli/encryption.h"

static fx_status ensure_stage(cli_output *output, fx_error *err)
{
    fx_step *step;
    if (output->format != &fx_format_pbuf)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end the name in .pbuf",
                                 "only a proto can be encrypted, and '%s' is %s", output->path,
                                 output->format->name);
    if (fx_pipeline_encrypts(&output->pipeline))
        return FX_OK;
    if (output->from_spec)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end it in 'encrypted', as in zstd+encrypted",
                                 "--recipient and --passphrase encrypt, and --pipeline %s does not",
                                 fx_pipeline_name(&output->pipeline).text);
    return fx_pipeline_add(&output->pipeline, "encrypted", &step, err);
}

static fx_status apply_flags(cli_session *session, cli_output *output, fx_error *err)
{
    FX_TRY(ensure_stage(output, err));
    fx_step *step = &output->pipeline.steps[output->pipeline.count - 1];
    if (!output->from_spec)
        *fx_pipeline_value(&output->pipeline, "key_file") =
            *fx_pipeline_value(&output->pipeline, "recipients") = (fx_value){0};

    const fx_setting *setting;
    cli_list recipients = cli_values(&session->args, &opt_recipient);
    FX_TRY(fx_stage_find_setting(step->stage, "recipients", &setting, err));
    for (size_t i = 0; i < recipients.count; i++)
        FX_TRY(fx_step_set(step, setting, recipients.items[i], &session->arena, err));
    session->keys.encrypt_for_passphrase = cli_has(&session->args, &opt_passphrase);
    return FX_OK;
}

fx_status cli_settle_encryption(cli_session *session, bool encrypted_input, cli_output *output,
                                fx_error *err)
{
    const cli_args *args = &session->args;
    fx_keyring *keys = &session->keys;
    bool only_opens =
        encrypted_input && (output->format != &fx_format_pbuf ||
                            (output->from_spec && !fx_pipeline_encrypts(&output->pipeline)));
    bool has_flags =
        cli_has(args, &opt_recipient) || (cli_has(args, &opt_passphrase) && !only_opens);
    if (has_flags)
        FX_TRY(apply_flags(session, output, err));

    fx_value *key_file = fx_pipeline_value(&output->pipeline, "key_file");
    if (!key_file || output->format != &fx_format_pbuf)
        return FX_OK;
    if (output->from_spec && key_file->given) {
        keys->default_file = keys->default_file ? keys->default_file : key_file->texts[0];
        return FX_OK;
    }
    /* The user's key overrides the plan's; unless it is there to open the input, which is how a
     * model moves to the plan's new key. */
    if (!encrypted_input &&
        (key_file->given ? fx_keyring_has_own_source(keys) : keys->file_count > 0)) {
        *key_file = (fx_value){0};
        keys->encrypt_for_all = true;
    }
    bool needs_plans_key = output->from_spec && !has_flags && !fx_keyring_has_own_source(keys);
    return needs_plans_key ? cli_load_plan(session, err) : FX_OK;
}

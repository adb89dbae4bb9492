/* A key or a passphrase on the command line may be there to open the input. Any other request for
 * encryption is met or refused: nothing falls back to plain output. */
#include "cli/model/encryption.h"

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
    return FX_OK;
}

static bool names_keys(fx_pipeline *pipeline)
{
    return fx_pipeline_value(pipeline, "key_file")->given ||
           fx_pipeline_value(pipeline, "recipients")->given;
}

/* For a SPEC that names no key, when the user gives none either. */
static fx_status take_plans_keys(cli_session *session, fx_pipeline *pipeline, fx_error *err)
{
    static const char *const settings[] = {"key_file", "recipients"};
    FX_TRY(cli_build_plan_pipeline(session, err));
    for (size_t i = 0; fx_pipeline_encrypts(&session->planned.pipeline) && i < FX_COUNT(settings);
         i++)
        *fx_pipeline_value(pipeline, settings[i]) =
            *fx_pipeline_value(&session->planned.pipeline, settings[i]);
    return FX_OK;
}

static fx_status choose_keys(cli_session *session, cli_output *output, fx_error *err)
{
    fx_keyring *keys = &session->keys;
    fx_value *key_file = fx_pipeline_value(&output->pipeline, "key_file");
    if (output->from_spec && key_file->given)
        return FX_OK;
    /* The user's key overrides the plan's; unless it is there to open the input, which is how a
     * model moves to the plan's new key. */
    if (!cli_has_encrypted_input(session) &&
        (key_file->given ? fx_keyring_has_own_source(keys) : keys->file_count > 0)) {
        *key_file = (fx_value){0};
        keys->encrypt_for_all = true;
    }
    if (names_keys(&output->pipeline) || keys->encrypt_for_passphrase)
        return FX_OK;
    if (output->from_spec && !fx_keyring_has_own_source(keys))
        FX_TRY(take_plans_keys(session, &output->pipeline, err));
    if (names_keys(&output->pipeline))
        return FX_OK;
    keys->encrypt_for_passphrase = keys->passphrase && fx_environment("FX_NEW_PASSPHRASE");
    if (session->most_recipients > FX_MAX(keys->count, (size_t)1))
        cli_log(CLI_WARNING,
                "the input has %zu recipients, and '%s' is only for what opened it; "
                "name the others with --recipient",
                session->most_recipients, output->path);
    return FX_OK;
}

static void warn_of_plain_proto(const cli_session *session, const cli_output *output)
{
    if (cli_has_encrypted_input(session) && !output->from_spec && session->plan.root)
        cli_log(CLI_WARNING, "the input is encrypted, and '%s' is not: '%s' names no encryption",
                output->path, session->plan.source->path);
    if (!cli_has_encrypted_input(session) && session->keys.file_count)
        cli_log(CLI_WARNING,
                "--key-file is given, but '%s' is not encrypted: its pipeline lacks "
                "'encrypted'",
                output->path);
}

fx_status cli_settle_encryption(cli_session *session, cli_output *output, fx_error *err)
{
    fx_keyring *keys = &session->keys;
    bool is_proto = output->format == &fx_format_pbuf,
         encrypts = is_proto && fx_pipeline_encrypts(&output->pipeline);
    bool only_opens = keys->passphrase && !encrypts && (!is_proto || output->from_spec);
    keys->encrypt_for_passphrase = cli_has(&session->args, &opt_passphrase) && !only_opens;
    if (keys->encrypt_for_passphrase || cli_has(&session->args, &opt_recipient))
        FX_TRY(apply_flags(session, output, err));

    if (is_proto && fx_pipeline_encrypts(&output->pipeline))
        return choose_keys(session, output, err);
    if (is_proto)
        warn_of_plain_proto(session, output);
    return FX_OK;
}

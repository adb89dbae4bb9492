/* A key or a passphrase on the command line may be there to open the input. Any other request for
 * encryption is met or refused: nothing falls back to plain output. */
#include "cli/output/encryption.h"

#include "cli/input/input.h"
#include "pipelines/stages/audience.h"

const cli_option opt_recipient = {"recipient", 0, "KEY",
                                  "encrypt for this public key, or its file; may be repeated",
                                  .repeats = true};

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
    bool is_proto = output->format == &fx_format_pbuf,
         encrypts = is_proto && fx_pipeline_encrypts(&output->pipeline);
    bool only_opens = session->keys.passphrase && !encrypts && (!is_proto || output->from_spec);
    output->wants_passphrase = cli_has(&session->args, &opt_passphrase) && !only_opens;
    if (output->wants_passphrase || cli_has(&session->args, &opt_recipient))
        return ensure_stage(output, err);
    if (is_proto && !encrypts)
        warn_of_plain_proto(session, output);
    return FX_OK;
}

static fx_status find_plan(void *user, const fx_pipeline **pipeline, fx_error *err)
{
    cli_session *session = user;
    *pipeline = &session->planned.pipeline;
    return cli_build_plan_pipeline(session, err);
}

fx_status cli_find_audience(cli_session *session, const cli_output *output, fx_error *err)
{
    if (output->format != &fx_format_pbuf || !fx_pipeline_encrypts(&output->pipeline))
        return FX_OK;
    cli_list recipients = cli_values(&session->args, &opt_recipient);
    fx_audience_request request = {.pipeline = &output->pipeline,
                                   .from_plan = !output->from_spec,
                                   .offered = &session->keys,
                                   .recipients = recipients.items,
                                   .recipient_count = recipients.count,
                                   .wants_passphrase = output->wants_passphrase,
                                   .input_is_encrypted = cli_has_encrypted_input(session),
                                   .input_recipients = session->most_recipients,
                                   .find_plan = find_plan,
                                   .user = session};
    return fx_audience_decide(&session->audience, &request, &session->ctx, err);
}

static bool is_recipient(const fx_keyring *audience, const char *key_file)
{
    fx_key *key = NULL;
    bool found = false;
    if (fx_key_load(&key, key_file, &(bool){false}, &(fx_error){0}) == FX_OK)
        for (size_t i = 0; i < audience->count; i++)
            found |= memcmp(audience->keys[i]->id, key->id, sizeof key->id) == 0;
    fx_key_free(key);
    return found;
}

void cli_warn_of_unused_keys(const cli_session *session, const cli_output *output)
{
    const fx_keyring *offered = &session->keys;
    /* Keys that were read have opened a file, or joined the audience. */
    if (offered->loaded || session->audience.count == 0)
        return;
    for (size_t i = 0; i < offered->file_count; i++) {
        if (is_recipient(&session->audience, offered->files[i]))
            continue;
        /* It goes unnamed, since a key itself may have been given by mistake. */
        cli_log(CLI_WARNING,
                "--key-file will not open '%s': the key_file in --pipeline takes its place",
                output->path);
        return;
    }
}

/* What the options for keys mean for an output. */
#include "cli/output/encryption.h"

#include "cli/input/input.h"
#include "pipelines/stages/audience.h"

const cli_option opt_recipient = {"recipient", 0, "KEY",
                                  "encrypt for this public key, or its file; may be repeated",
                                  .repeats = true};

static fx_status find_plan(void *user, const fx_pipeline **pipeline, fx_error *err)
{
    cli_session *session = user;
    *pipeline = &session->planned.pipeline;
    return cli_build_plan_pipeline(session, err);
}

fx_status cli_find_audience(cli_session *session, const cli_output *output, fx_error *err)
{
    if (!fx_pipeline_encrypts(&output->pipeline))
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

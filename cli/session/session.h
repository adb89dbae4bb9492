/* What commands share: the parsed command line, the plan, the keys, and the models opened. */
#ifndef FX_CLI_SESSION_SESSION_H
#define FX_CLI_SESSION_SESSION_H

#include "cli/session/options.h"
#include "cli/term/term.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/bases.h"
#include "pipelines/rounds/history/history.h"
#include "pipelines/stages/secrecy.h"
#include "plans/build.h"

typedef struct {
    char **argv; /* With the program's name. */
    cli_args args;
    fx_arena arena;
    fx_context ctx;
    fx_keyring keys;     /* What the user offers. */
    fx_keyring audience; /* Whom the output is for. */
    fx_lineage lineage;  /* Of the models whose keys were found. */
    fx_error disorder;   /* Has a message if an input does not record the order of its layers. */
    bool is_silent;      /* It serves another command, which owns standard output. */

    bool plan_sought;
    fx_plan plan; /* Its root is NULL if there is none. */
    fx_plan_pipeline planned;

    fx_model **models;
    size_t model_count;
    size_t lasting_models; /* So many stay open to the end, since they serve as bases. */
    fx_bases bases;
    fx_history history;
} cli_session;

/* Applies the options that every command takes. */
fx_status cli_session_start(cli_session *session, fx_error *err);
void cli_session_release(cli_session *session);

/* Reads the plan, once. Having no plan is an error only with -p. */
fx_status cli_read_plan_if_any(cli_session *session, fx_error *err);
/* The same, and builds its pipeline. */
fx_status cli_build_plan_pipeline(cli_session *session, fx_error *err);
/* Makes its `key_file`, if it has one, a key for inputs when there is no --key-file. */
void cli_offer_key_of(cli_session *session, const fx_pipeline *pipeline);
/* The same for the plan. A broken one is no concern of a user who has a key. */
fx_status cli_offer_plans_key(cli_session *session, fx_error *err);
/* Adds a model, if it is encrypted, to the lineage of all that the session writes. */
fx_status cli_follow(cli_session *session, const fx_model *model, bool is_input, fx_error *err);
/* What the session knows of a file that it is to write. */
fx_secrecy_facts cli_secrecy_facts(cli_session *session, fx_file_purpose purpose, const char *path);
/* The plan's file for "init", "best" or "last". */
fx_status cli_state_path(cli_session *session, const char *state_name, const char **path,
                         fx_error *err);

/* Takes the status of a call that set `model`. The session frees the model: at once if it failed.
 */
fx_status cli_adopt(cli_session *session, fx_status opened, fx_model **model, fx_error *err);
/* A view that the session frees. */
fx_status cli_view(cli_session *session, const fx_model *base, fx_model **view, fx_error *err);
/* Frees the models opened since `model_count` was `keep`. */
void cli_close_models(cli_session *session, size_t keep);

#endif

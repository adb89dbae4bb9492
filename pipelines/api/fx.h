/* libfx: compression pipelines, messages, averaging and a reader of model files. See libfx(3).
 *
 * No function prints or exits. Any may be called from several threads at once, also on one object,
 * except that nothing may be used while it is freed. A function that fails fills in `err` and sets
 * its result to NULL. Freeing NULL is harmless. */
#ifndef FX_H
#define FX_H

#include "core/base/public.h"
#include "pipelines/rounds/history/figure.h"
#include "pipelines/rounds/screen/site_summary.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FX_API __attribute__((visibility("default")))

/* The library's, which may be later than this header's. */
FX_API const char *fx_version(void);

/* Any field may be zero, and so may a pointer to the whole. Later releases add fields at the end,
 * so start from an initializer, which zeroes those that it does not name. */
typedef struct {
    unsigned threads;     /* For each call. Zero means the CPUs allowed. */
    const char *key_file; /* Joins a pipeline's own keys, and hides FX_KEY_FILE and FX_KEY. */
    void (*warn)(void *user, const char *message);
    void *user;
    /* For fx_checkpoint_open: the files that a difference may need, ending with NULL. */
    const char *const *bases;
} fx_options;

/* A tensor. Its values are little-endian, row-major, and aligned for their type. */
typedef struct {
    const char *name;  /* May be NULL. */
    const char *dtype; /* As NumPy and PyTorch spell it: "float32", "bfloat16", "int64". */
    size_t rank;
    const uint64_t *shape;
    void *data;
    size_t size; /* In bytes. */
} fx_array;

/* Rounds to nearest even. */
FX_API fx_status fx_array_cast(const fx_array *array, const char *dtype, fx_array **result,
                               fx_error *err);
/* For arrays that libfx made. */
FX_API void fx_array_free(fx_array *array);

/* A packed tensor: the transformer_metadata and data_bytes of OpenFL's NamedTensor. */
typedef struct {
    const fx_metadata *metadata;
    size_t metadata_count;
    const void *data;
    size_t size;
} fx_packed;

/* For those that libfx made. */
FX_API void fx_packed_free(fx_packed *packed);

/* A pipeline with its keys, ready to run. */
typedef struct fx_pipe fx_pipe;

/* Call it as fx_pipe_new(&pipe, spec, &options, &err), with a SPEC such as
 * "quantize:bits=4+encrypted:key_file=model.key". */
FX_API fx_status fx_pipe_new_sized(size_t options_size, fx_pipe **pipe, const char *spec,
                                   const fx_options *options, fx_error *err);
/* Call it as fx_pipe_from_words(&pipe, words, &options, &err). The words end with NULL: each
 * stage's name, then its settings as "name=value". Unlike in a SPEC, a value may hold anything. */
FX_API fx_status fx_pipe_from_words_sized(size_t options_size, fx_pipe **pipe,
                                          const char *const *words, const fx_options *options,
                                          fx_error *err);
FX_API bool fx_pipe_is_lossy(const fx_pipe *pipe);
/* True if it encrypts, and with no key pair: only those who know a secret can write for it. */
FX_API bool fx_pipe_authenticates(const fx_pipe *pipe);
/* The number of sites, or zero unless the pipe masks. */
FX_API size_t fx_pipe_roster_size(const fx_pipe *pipe);
/* The pipe for all but masked uploads: it has the same keys, and does not mask. Free it too. */
FX_API fx_status fx_pipe_downloads(const fx_pipe *pipe, fx_pipe **downloads, fx_error *err);
FX_API fx_status fx_pipe_forward(const fx_pipe *pipe, const fx_array *array, fx_packed **packed,
                                 fx_error *err);
/* The same, but it keeps every bit. Of the pipeline, only encryption applies. */
FX_API fx_status fx_pipe_forward_exact(const fx_pipe *pipe, const fx_array *array,
                                       fx_packed **packed, fx_error *err);
/* Takes what any pipeline packed, which must be encrypted just if this one encrypts. */
FX_API fx_status fx_pipe_backward(const fx_pipe *pipe, const fx_packed *packed, fx_array **array,
                                  fx_error *err);
FX_API void fx_pipe_free(fx_pipe *pipe);

/* A model file of any format and pipeline. Opening it reads only the index, and needs no key,
 * unless it is a difference and `bases` are given. */
typedef struct fx_checkpoint fx_checkpoint;

/* Call it as fx_checkpoint_open(&checkpoint, path, &options, &err). */
FX_API fx_status fx_checkpoint_open_sized(size_t options_size, fx_checkpoint **checkpoint,
                                          const char *path, const fx_options *options,
                                          fx_error *err);
FX_API size_t fx_checkpoint_count(const fx_checkpoint *checkpoint);
/* Zero if the file has none. */
FX_API int32_t fx_checkpoint_round(const fx_checkpoint *checkpoint);
/* A tensor without its data, valid until the checkpoint is freed. All zero past the last. */
FX_API fx_array fx_checkpoint_describe(const fx_checkpoint *checkpoint, size_t index);
FX_API fx_status fx_checkpoint_read(fx_checkpoint *checkpoint, size_t index, fx_array **array,
                                    fx_error *err);
FX_API void fx_checkpoint_free(fx_checkpoint *checkpoint);

/* A message, or a saved state. */
typedef struct {
    const void *data;
    size_t size;
} fx_bytes;

/* For those that libfx made. */
FX_API void fx_bytes_free(fx_bytes *bytes);

/* What a message says of itself. Encryption authenticates both fields, and hides the subject. */
typedef struct {
    int32_t round;       /* Not negative. */
    const char *subject; /* Any text, such as who sends what. NULL sends an empty one. */
} fx_heading;

/* A heading also serves as a demand, in which this round and a NULL subject accept any. */
#define FX_ANY_ROUND (-1)

/* Named arrays with a heading. A snapshot never changes, and is shared rather than copied: free
 * each one that a function gives you, whenever you are done with it. */
typedef struct fx_snapshot fx_snapshot;

/* Copies the arrays. */
FX_API fx_status fx_snapshot_new(fx_snapshot **snapshot, const fx_array *arrays, size_t count,
                                 fx_heading heading, fx_error *err);
/* A lazy snapshot leaves its values where they are. This one borrows the arrays' values, which must
 * not change for as long as it, or anything made of it, is in use. */
FX_API fx_status fx_snapshot_over(fx_snapshot **snapshot, const fx_array *arrays, size_t count,
                                  fx_heading heading, fx_error *err);
/* A lazy one of a file of any format, read with the pipe's keys. It is for one thread at a time. */
FX_API fx_status fx_snapshot_open(fx_snapshot **snapshot, const fx_pipe *pipe, const char *path,
                                  fx_error *err);
/* A lazy one of some tensors, whose names end with NULL. */
FX_API fx_status fx_snapshot_only(fx_snapshot **part, fx_snapshot *whole, const char *const *names,
                                  fx_error *err);
/* The text that a masked sum leaves for the next round, or "". It is valid as long as the snapshot.
 * The second makes a lazy snapshot of the same values, with that map. */
FX_API const char *fx_snapshot_map(const fx_snapshot *snapshot);
FX_API fx_status fx_snapshot_with_map(fx_snapshot **result, fx_snapshot *model, const char *map,
                                      fx_error *err);
/* These two are lazy, and have the tensors and the heading of `update` and of `model`. */
FX_API fx_status fx_snapshot_plus(fx_snapshot **sum, fx_snapshot *base, fx_snapshot *update,
                                  fx_error *err);
FX_API fx_status fx_snapshot_minus(fx_snapshot **update, fx_snapshot *model, fx_snapshot *base,
                                   fx_error *err);
/* What the weights of `model` look like, beside their namesakes in `base`. */
typedef enum { FX_TRAINED_FROM_BASE, FX_DIFFERENCE_FROM_BASE, FX_UNRELATED_TO_BASE } fx_relation;
FX_API fx_status fx_snapshot_relate(fx_relation *relation, const fx_snapshot *model,
                                    const fx_snapshot *base, fx_error *err);
/* A copy of one tensor. A NULL dtype means its own. */
FX_API fx_status fx_snapshot_read(const fx_snapshot *snapshot, size_t index, const char *dtype,
                                  fx_array **array, fx_error *err);
FX_API size_t fx_snapshot_count(const fx_snapshot *snapshot);
/* Read-only, and valid until the snapshot is freed. All zero past the last. The data of a lazy
 * snapshot may be NULL. */
FX_API fx_array fx_snapshot_array(const fx_snapshot *snapshot, size_t index);
/* Fills `firsts` with an index for each tensor: that of the first one that is tied to it, or its
 * own. Arrays that are given with the same data, dtype and shape are tied. */
FX_API fx_status fx_snapshot_ties(const fx_snapshot *snapshot, size_t *firsts, fx_error *err);
FX_API fx_heading fx_snapshot_heading(const fx_snapshot *snapshot);
/* Of the names, dtypes, shapes and values. In hex, it is how the model's fingerprint starts. */
FX_API uint64_t fx_snapshot_checksum(const fx_snapshot *snapshot);
FX_API void fx_snapshot_free(fx_snapshot *snapshot);

/* A message that needs no base and keeps every bit. Of the pipeline, only encryption applies. */
FX_API fx_status fx_pipe_encode_exact(const fx_pipe *pipe, const fx_array *arrays, size_t count,
                                      fx_heading heading, fx_bytes **message, fx_error *err);
/* Decodes any message against whichever of the bases it needs, or fails with FX_ERR_BASE. A pipe
 * that encrypts takes only what is encrypted. */
FX_API fx_status fx_pipe_decode(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                fx_snapshot *const *bases, size_t base_count, fx_snapshot **model,
                                fx_error *err);
/* The same, with the same checks, but the snapshot is lazy: it keeps the message and the base. */
FX_API fx_status fx_pipe_decode_lazily(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                       fx_snapshot *const *bases, size_t base_count,
                                       fx_snapshot **model, fx_error *err);
/* The calls above refuse a masked upload. This one takes nothing else, and is for fx_average. */
FX_API fx_status fx_pipe_decode_upload(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                       fx_snapshot **upload, fx_error *err);
/* A short message with the model's heading and its fingerprint, for a peer that may have it. */
FX_API fx_status fx_pipe_encode_reference(const fx_pipe *pipe, const fx_snapshot *model,
                                          fx_bytes **message, fx_error *err);
/* A lazy snapshot of the candidate with the message's heading, or else FX_ERR_BASE. */
FX_API fx_status fx_pipe_match_reference(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                         fx_snapshot *candidate, fx_snapshot **model,
                                         fx_error *err);

/* A sender and a receiver each hold a base: the model that the latest message decodes to. A call
 * that fails changes nothing. The pipe must outlive them. */
typedef struct fx_sender fx_sender;
typedef struct fx_receiver fx_receiver;

/* A residual is what a lossy message lost, and is added to the next. Keep one if each model is
 * computed from the base; if it is computed from the last exact model, that would count twice. */
FX_API fx_status fx_sender_new(fx_sender **sender, const fx_pipe *pipe, bool keeps_residual,
                               fx_error *err);
/* The same, with the state in a file, which is made if it is missing. Each call that can fail locks
 * it and goes on from what it holds, and each change replaces it whole. The base is lazy. */
FX_API fx_status fx_sender_open(fx_sender **sender, const fx_pipe *pipe, bool keeps_residual,
                                const char *path, fx_error *err);
/* Goes on with another pipeline or key, for which any file is written anew. */
FX_API fx_status fx_sender_set_pipe(fx_sender *sender, const fx_pipe *pipe, fx_error *err);
/* Codes the arrays against the base, or exactly if there is none, and advances the base. */
FX_API fx_status fx_sender_send(fx_sender *sender, const fx_array *arrays, size_t count,
                                fx_heading heading, fx_bytes **message, fx_error *err);
typedef enum {
    FX_SEND_AND_ADVANCE, /* As fx_sender_send does. */
    FX_SEND_AND_STAY,    /* The base stays, as a site's does when it uploads. */
    FX_SEND_WHOLE,       /* As if there were no base. */
} fx_sending;
FX_API fx_status fx_sender_send_snapshot(fx_sender *sender, const fx_snapshot *model,
                                         fx_heading heading, fx_sending how, fx_bytes **message,
                                         fx_error *err);
/* A site's upload, through a pipe that masks. The heading is the same at all sites. The sender
 * keeps the residual, and its own base stays. A second call for a round gives the same upload, or
 * fails. */
FX_API fx_status fx_sender_send_masked(fx_sender *sender, const fx_pipe *masked,
                                       const fx_snapshot *model, const fx_snapshot *base,
                                       double weight, fx_heading heading, fx_bytes **message,
                                       fx_error *err);
/* If the last model sent took more than `bits`, says how much, for which tensors and why; else the
 * text is empty. Writes and returns as snprintf does. */
FX_API size_t fx_sender_overrun(fx_sender *sender, char *text, size_t size);
/* For training that went back to `round`: drops a residual of any later one. */
FX_API fx_status fx_sender_rewind(fx_sender *sender, int32_t round, fx_error *err);
/* The base, exactly, with its round, for a peer that lacks it. A NULL subject means the base's. */
FX_API fx_status fx_sender_whole(fx_sender *sender, const char *subject, fx_bytes **message,
                                 fx_error *err);
/* NULL if there is none. */
FX_API fx_snapshot *fx_sender_base(fx_sender *sender);
/* The base may be NULL. The residual stays. The first leaves any file alone. The second writes it,
 * gives the base that heading, and keeps nothing that a lazy snapshot reads from. */
FX_API void fx_sender_set_base(fx_sender *sender, fx_snapshot *base);
FX_API fx_status fx_sender_adopt(fx_sender *sender, fx_snapshot *base, fx_heading heading,
                                 fx_error *err);
/* The base and the residual, encrypted if the pipeline encrypts. */
FX_API fx_status fx_sender_save(fx_sender *sender, fx_bytes **state, fx_error *err);
FX_API fx_status fx_sender_restore(fx_sender *sender, fx_bytes state, fx_error *err);
FX_API void fx_sender_free(fx_sender *sender);

FX_API fx_status fx_receiver_new(fx_receiver **receiver, const fx_pipe *pipe, fx_error *err);
/* Decodes as fx_pipe_decode does. The model becomes the base, unless its round is an earlier one.
 * The message that made the base may come again, and gives the same model. */
FX_API fx_status fx_receiver_receive(fx_receiver *receiver, fx_bytes message, fx_heading demand,
                                     fx_snapshot **model, fx_error *err);
/* These are like the sender's. */
FX_API fx_snapshot *fx_receiver_base(fx_receiver *receiver);
FX_API void fx_receiver_set_base(fx_receiver *receiver, fx_snapshot *base);
FX_API fx_status fx_receiver_save(fx_receiver *receiver, fx_bytes **state, fx_error *err);
FX_API fx_status fx_receiver_restore(fx_receiver *receiver, fx_bytes state, fx_error *err);
FX_API void fx_receiver_free(fx_receiver *receiver);

/* A server optimizer, which keeps its moments from round to round. */
typedef struct fx_server_optimizer fx_server_optimizer;

/* This grows as fx_options does. A number that is zero takes its default; to ask for a real zero,
 * give FX_ZERO. */
typedef struct {
    const char *name; /* "sgd", "adam", "yogi" or "adagrad". */
    double learning_rate;
    double momentum;          /* For sgd. */
    double beta1, beta2, tau; /* For the others. */
    /* Optional. If it encrypts, so is a saved state. It must outlive the optimizer. */
    const fx_pipe *pipe;
    const char *const *settings; /* Any setting as "name=value", ending with NULL. */
} fx_server_optimizer_options;

#define FX_ZERO (-0.0)

/* Call it as fx_server_optimizer_new(&optimizer, &options, &err). */
FX_API fx_status fx_server_optimizer_new_sized(size_t options_size, fx_server_optimizer **optimizer,
                                               const fx_server_optimizer_options *options,
                                               fx_error *err);
/* The moments, which only an optimizer of the same name restores. */
FX_API fx_status fx_server_optimizer_save(fx_server_optimizer *optimizer, fx_bytes **state,
                                          fx_error *err);
FX_API fx_status fx_server_optimizer_restore(fx_server_optimizer *optimizer, fx_bytes state,
                                             fx_error *err);
FX_API void fx_server_optimizer_free(fx_server_optimizer *optimizer);

/* A site's model is a snapshot or, if that is NULL, arrays. Neither is copied. */
typedef struct {
    const char *name; /* For the report and for errors. NULL means "site 1", and so on. */
    double weight;    /* Such as its number of samples. Not negative. */
    const fx_snapshot *snapshot;
    const fx_array *arrays;
    size_t count;
} fx_site;

/* This grows as fx_options does. Any field may be zero, and so may a pointer to the whole. */
typedef struct {
    /* "weighted-average", which is the default, "median", "geometric-median" or "trimmed-mean". */
    const char *method;
    double trim;                    /* For trimmed-mean: the share cut at each end. Default 0.2. */
    const fx_snapshot *base;        /* The model that the round started from. */
    double clip;                    /* With a base: the greatest norm of an update. */
    fx_server_optimizer *optimizer; /* With a base: steps from there towards the average. */
    const char *dtype;              /* For the result's floats. The default is the sites'. */
    fx_heading heading;             /* The result's. */
    bool strict;                    /* A marked site is an error, and not only a warning. */
    const fx_options *options;      /* For threads and warnings. */
    const char *const *settings;    /* Any setting as "name=value", ending with NULL. */
    const char *const *roles;       /* Each as "GLOB=ROLE", ending with NULL. */
    bool unweighted;                /* The sites weigh the same, whatever their `weight`. */
    const fx_snapshot *like;        /* The sites and the base take the names of this model. */
} fx_average_options;

/* How each site's update compares with the others'. */
typedef struct fx_round_report fx_round_report;

/* Call it as fx_average(sites, count, &options, &model, &report, &err). Pass NULL for a result that
 * you do not want. Without `model`, nothing is kept and the optimizer does not step; nor does it in
 * a call that fails. */
FX_API fx_status fx_average_sized(size_t average_options_size, size_t options_size,
                                  const fx_site *sites, size_t count,
                                  const fx_average_options *options, fx_snapshot **model,
                                  fx_round_report **report, fx_error *err);

/* In the order of the sites, and NULL past the last. Valid until the report is freed. */
FX_API const fx_site_summary *fx_round_report_site(const fx_round_report *report, size_t index);
/* The largest rank of the result's LoRA factors, or zero if it has none. `lost` gets the norm of
 * what that rank leaves out, over that of the exact average. */
FX_API size_t fx_round_report_lora(const fx_round_report *report, double *lost);
/* A table for a log, with control characters escaped. Valid until the report is freed. */
FX_API const char *fx_round_report_text(const fx_round_report *report);
FX_API void fx_round_report_free(fx_round_report *report);

/* Writes a state file, such as OpenFL's init, best or last: the whole file or nothing. It keeps
 * every bit, and of the pipeline only encryption applies. Each tensor also unpacks by itself. */
FX_API fx_status fx_pipe_save_state(const fx_pipe *pipe, const char *path, const fx_array *arrays,
                                    size_t count, int32_t round, fx_error *err);
/* Reads any whole model with the pipe's keys. It must be encrypted just if the pipe encrypts. */
FX_API fx_status fx_pipe_load_state(const fx_pipe *pipe, const char *path, fx_snapshot **model,
                                    fx_error *err);
/* Refuses a file that fx_pipe_forward packed with loss, since no run should start from that. */
FX_API fx_status fx_pipe_check_init(const fx_pipe *pipe, const char *path, fx_error *err);

/* A run's history, as fx-history(1) keeps it. Each call reads the log anew, so other programs may
 * use the folder meanwhile. */
typedef struct fx_run fx_run;

/* One round. This grows as fx_options does. */
typedef struct {
    int32_t round;
    const fx_figure *metrics;
    size_t metric_count;
    const char *plan;  /* Optional: the plan's hash. */
    const char *label; /* Optional: a word such as "init", for what is not a round's result. */
} fx_run_entry;

/* Where the workspace in the current folder has its history. */
FX_API const char *fx_run_folder(void);
/* Touches no file. The pipe must outlive the run; if it encrypts, so does the history. */
FX_API fx_status fx_run_new(fx_run **run, const char *folder, const fx_pipe *pipe, fx_error *err);
/* Call it as fx_run_add(run, model, message, &entry, &err). It stores the model exactly. The
 * message may be empty; a lossy difference from a stored round to this model is kept as that. */
FX_API fx_status fx_run_add_sized(size_t entry_size, const fx_run *run, const fx_snapshot *model,
                                  fx_bytes message, const fx_run_entry *entry, fx_error *err);
/* These two take the latest run of the round. */
FX_API fx_status fx_run_amend(const fx_run *run, int32_t round, const fx_figure *metrics,
                              size_t count, fx_error *err);
FX_API fx_status fx_run_load(const fx_run *run, int32_t round, fx_snapshot **model, fx_error *err);
/* The round that was added last: one with a label only if there is no other. NULL if none. */
FX_API fx_status fx_run_latest(const fx_run *run, fx_run_entry **entry, fx_error *err);
/* The earliest of the best, or NULL if no round has the metric. `model` is optional. */
FX_API fx_status fx_run_best(const fx_run *run, const char *metric, bool lower_is_better,
                             fx_run_entry **entry, fx_snapshot **model, fx_error *err);
/* For those that libfx made. */
FX_API void fx_run_entry_free(fx_run_entry *entry);
FX_API void fx_run_free(fx_run *run);

/* Makes any text a name that a history takes: one short word, with '_' for what the log forbids. */
FX_API void fx_figure_name(char name[FX_FIGURE_NAME_SIZE], const char *text);
/* Fills in what `ranking` leaves zero, from the scores' names and as fx-history(1) does. It fails
 * rather than assume a direction. The metric is then one of the scores' own names. */
FX_API fx_status fx_ranking_settle(fx_ranking *ranking, const fx_figure *scores, size_t count,
                                   fx_error *err);
/* Whether a score takes the place of the best so far, which is NULL if there is none. */
FX_API bool fx_ranking_prefers(fx_ranking ranking, double score, const double *best);

/* A call of a function that takes options also tells the library how large this header's struct is,
 * through the macros below. Only bindings for other languages need the names that end in _sized. */
#define fx_pipe_new(...) fx_pipe_new_sized(sizeof(fx_options), __VA_ARGS__)
#define fx_pipe_from_words(...) fx_pipe_from_words_sized(sizeof(fx_options), __VA_ARGS__)
#define fx_checkpoint_open(...) fx_checkpoint_open_sized(sizeof(fx_options), __VA_ARGS__)
#define fx_server_optimizer_new(...) \
    fx_server_optimizer_new_sized(sizeof(fx_server_optimizer_options), __VA_ARGS__)
#define fx_average(...) \
    fx_average_sized(sizeof(fx_average_options), sizeof(fx_options), __VA_ARGS__)
#define fx_run_add(...) fx_run_add_sized(sizeof(fx_run_entry), __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif

/* Adds lines to the log. A line counts once its end is there, so a crash loses at most one. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "core/base/outfile.h"
#include "pipelines/rounds/history/log.h"

fx_line fx_metric_name(const char *text)
{
    fx_line name = {"_"};
    _Static_assert(sizeof name.text >= FX_FIGURE_NAME_SIZE, "a name fits in a line");
    size_t size = 0;
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text)); rest.left;) {
        size_t left = rest.left;
        uint32_t point = fx_utf8_take(&rest);
        bool is_kept =
            point != FX_NOT_UTF8 && point != ' ' && point != '=' && !fx_is_control(point);
        size_t length = is_kept ? left - rest.left : 1;
        if (size + length >= FX_FIGURE_NAME_SIZE)
            break;
        memcpy(name.text + size, is_kept ? text : "_", length);
        size += length;
        text += left - rest.left;
    }
    return name;
}

fx_status fx_metric_check(const fx_figure *metric, fx_error *err)
{
    const char *name = metric->name ? metric->name : "";
    if (!fx_streq(name, fx_metric_name(name).text))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "use one short word, without spaces or '='",
                                 "a metric cannot be named '%.200s'", name);
    if (!isfinite(metric->value))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "leave it out", "the metric '%s' is not finite",
                                 metric->name);
    return FX_OK;
}

void fx_log_put_metrics(fx_buf *fields, const fx_figure *metrics, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fx_buf_printf(fields, " metric.%s=%s", metrics[i].name,
                      fx_format_number(metrics[i].value).text);
}

/* The log tells of the rounds, so it is as private as the one whose file a new line names. */
static fx_readers readers_of_line(const fx_history *h, const char *line)
{
    const char *field = strstr(line, " file=");
    if (!field)
        return FX_READERS_ANYONE;
    field += strlen(" file=");
    fx_line name = {""};
    fx_line_add(&name, "", "%.*s", (int)strcspn(field, " "), field);
    int fd = openat(h->lock, name.text, O_RDONLY | O_CLOEXEC);
    fx_readers readers = fx_readers_of(fd, FX_READERS_ANYONE);
    if (fd >= 0)
        close(fd);
    return readers;
}

static fx_status write_line(const fx_history *h, fx_span line, fx_error *err)
{
    fx_readers readers = readers_of_line(h, (const char *)line.data);
    int fd = open(h->log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    bool written = fd >= 0 && fx_readers_impose(fd, readers) &&
                   ftruncate(fd, (off_t)h->log_size) == 0 &&
                   fx_write_all(fd, (off_t)h->log_size, fx_span_of(h->lacks_newline ? "\n" : "")) &&
                   fx_write_all(fd, (off_t)h->log_size + h->lacks_newline, line) &&
                   fsync(fd) == 0 && (h->log_size > 0 || fsync(h->lock) == 0 || errno == EINVAL);
    fx_status st =
        written ? FX_OK : fx_fail_errno(err, FX_ERR_IO, "cannot write '%s'", h->log_path);
    if (fd >= 0 && !written && ftruncate(fd, (off_t)h->log_size) != 0)
        fx_error_hint(err, "its last line may be unfinished; the next writer removes that");
    if (fd >= 0)
        close(fd);
    return st;
}

static fx_label time_now(void)
{
    fx_label label = {"-"};
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        strftime(label.text, sizeof label.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return label;
}

fx_status fx_log_append(fx_history *h, uint64_t number, fx_buf *fields, fx_error *err)
{
    const char *said = fx_buf_text(fields);
    char *line = fx_arena_printf(&h->arena, "%" PRIu64 " %s%s previous=%s", number, time_now().text,
                                 said, h->head.text);
    line =
        line ? fx_arena_printf(&h->arena, "%s hash=%s\n", line, fx_log_hash(fx_span_of(line)).text)
             : NULL;
    if (!line || fields->failed)
        return fx_out_of_memory(err);
    size_t size = strlen(line);
    if (number > FX_LOG_LARGEST_NUMBER)
        return fx_fail_with_hint(err, FX_ERR_DATA, "move the history away, and start another",
                                 "'%s' has run out of numbers", h->log_path);
    if (h->log_size + size >= FX_MAX_LOG_SIZE)
        return fx_fail_with_hint(err, FX_ERR_DATA, "move the history away, and start another",
                                 "'%s' has reached the limit of %d bytes", h->log_path,
                                 FX_MAX_LOG_SIZE);
    FX_TRY(write_line(h, fx_span_of(line), err));
    h->log_size += h->lacks_newline + size;
    h->lacks_newline = false;
    line[size - 1] = '\0';
    return fx_log_take_line(h, line, 0, err);
}

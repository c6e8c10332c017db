import java.time.*;
import java.util.*;
import java.util.stream.*;

/** Prints time-of-use.jsonl. It asks java.time for the local time of every minute. */
public class TimeOfUseCases {
  static final String[] ZONES = {
    "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago",
    "Asia/Kolkata", "Pacific/Apia", "America/St_Johns", "America/Havana",
    "Africa/Casablanca", "Antarctica/Troll", "Pacific/Chatham", "America/Sao_Paulo"
  };
  static final Random RANDOM = new Random(1);

  /** Empty lists and a length of 0 are left out of the text. */
  record Span(List<Month> months, List<DayOfWeek> days, LocalTime start, int minutes) {
    boolean has(LocalDateTime time) {
      for (LocalDate date : List.of(time.toLocalDate(), time.toLocalDate().minusDays(1))) {
        LocalDateTime from = minutes == 0 ? date.atStartOfDay() : date.atTime(start);
        if ((months.isEmpty() || months.contains(date.getMonth()))
            && (days.isEmpty() || days.contains(date.getDayOfWeek()))
            && !time.isBefore(from)
            && time.isBefore(from.plusMinutes(minutes == 0 ? 1440 : minutes))) {
          return true;
        }
      }
      return false;
    }

    String text() {
      String hours = minutes == 0 ? "" : start + "-" + start.plusMinutes(minutes);
      String text = (range(months) + range(days) + hours).trim();
      return text.isEmpty() ? "00:00-24:00" : text;
    }
  }

  static String range(List<?> names) {
    return names.isEmpty() ? "" : names.get(0) + "-" + names.get(names.size() - 1) + " ";
  }

  static IntStream noneOrUpTo(int count) {
    return IntStream.range(0, RANDOM.nextBoolean() ? 0 : 1 + RANDOM.nextInt(count));
  }

  /** Half of the spans begin or end close to the local time `near`. */
  static Span span(LocalDateTime near) {
    Month month = near.getMonth().minus(RANDOM.nextInt(3));
    DayOfWeek day = near.getDayOfWeek().minus(RANDOM.nextInt(4));
    int minutes = RANDOM.nextInt(6) == 0 ? 0 : 15 * (1 + RANDOM.nextInt(95));
    LocalTime start = near.toLocalTime().plusMinutes(15 * (RANDOM.nextInt(9) - 4));
    switch (RANDOM.nextInt(4)) {
      case 0 -> start = start.minusMinutes(minutes);
      case 1, 2 -> start = LocalTime.MIN.plusMinutes(RANDOM.nextInt(1440));
      default -> {}
    }
    return new Span(
        noneOrUpTo(5).mapToObj(month::plus).toList(),
        noneOrUpTo(6).mapToObj(day::plus).toList(),
        start,
        minutes);
  }

  static void print(ZoneId zone, int year, int month) {
    Instant first = LocalDate.of(year, month, 1).atStartOfDay(zone).toInstant();
    var change = zone.getRules().nextTransition(first);
    Instant middle = change == null || RANDOM.nextInt(6) == 0 ? first : change.getInstant();
    LocalDateTime near = LocalDateTime.ofInstant(middle, zone);
    List<Span> spans = Stream.generate(() -> span(near)).limit(1 + RANDOM.nextInt(3)).toList();
    List<LocalDate> except =
        noneOrUpTo(2).mapToObj(n -> near.toLocalDate().plusDays(RANDOM.nextInt(4) - 2)).toList();

    long from = middle.getEpochSecond() - 4 * 86400, to = from + 8 * 86400;
    List<List<Long>> during = new ArrayList<>();
    Long opened = null;
    for (long second = from; second <= to; second += 60) {
      LocalDateTime time = LocalDateTime.ofInstant(Instant.ofEpochSecond(second), zone);
      boolean counts = second < to
          && !except.contains(time.toLocalDate())
          && spans.stream().anyMatch(span -> span.has(time));
      if (counts && opened == null) {
        opened = second;
      } else if (!counts && opened != null) {
        during.add(List.of(opened, second));
        opened = null;
      }
    }
    System.out.printf(
        "{\"zone\":\"%s\",\"spans\":\"%s\",\"except\":%s,\"from\":%d,\"to\":%d,\"during\":%s}%n",
        zone,
        spans.stream().map(Span::text).collect(Collectors.joining("; ")),
        except.stream().map(date -> "\"" + date + "\"").toList(),
        from,
        to,
        during.toString().replace(" ", ""));
  }

  public static void main(String[] args) {
    for (String zone : ZONES) {
      // Apia skipped a day in December 2011. Until that year St. John's went back across midnight.
      for (int n = 0; n < 6; n++) {
        print(ZoneId.of(zone), 2011, 12);
        print(ZoneId.of(zone), 2010, 10);
      }
      for (int n = 0; n < 18; n++) {
        print(ZoneId.of(zone), 2005 + RANDOM.nextInt(19), 1 + RANDOM.nextInt(12));
      }
    }
  }
}

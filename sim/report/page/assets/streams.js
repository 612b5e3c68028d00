// The streams around this step. Work is pending from its issue until the scheduler hears it end.

const TRACK = { height: 27, transfers: 3 };
const JOB_OF_EVENT = {
  zeroed: ["zero"],
  copied: ["copy"],
  written: ["rows"],
  read: ["rows"],
  transferred: ["load", "store"],
};

function drawStreams(view) {
  const { side, frame, width } = view;
  if (!frame || !side.concurrent) return null;
  const [label, before, after] = view.narrow ? [66, 2, 1] : [104, 3, 2];
  const first = Math.max(side.first_step, frame.step - before);
  const steps = range(first, first + before + after + 1);
  const unit = (width - label) / steps.length;
  const x = (step) => label + unit * Math.max(0, Math.min(steps.length, step - first));
  const jobs = side.jobs.filter((job) => job.step <= frame.step && endOf(job) >= first);
  const racers = racersIn(view.faults, jobs);
  const { tracks, places } = placeJobs(side, jobs, racers, view.narrow);
  const y = (job) => 19 + places.get(job.id).track * TRACK.height;
  const height = 17 + tracks.length * TRACK.height;
  const drawn = jobs.filter((job) => places.has(job.id));
  const node = svg(
    "g",
    { class: "streams" },
    heading(0, "Streams"),
    rect(x(frame.step), 0, unit, height, "shaded"),
    steps.map((step) => [
      line(x(step), 0, x(step), height, "rule"),
      text(
        x(step + 0.5),
        12,
        `step ${step}`,
        step === frame.step ? "small middle strong" : "small middle soft",
      ),
    ]),
    tracks.map(
      (name, track) =>
        name !== tracks[track - 1] &&
        text(0, 34 + track * TRACK.height, clipped(name, label, 11.5), "small"),
    ),
    drawn.map((job) =>
      drawJob(job, places.get(job.id), x, y(job), frame.step, racers.includes(job)),
    ),
    drawn
      .filter((job) => places.has(job.after))
      .map((job) => {
        const awaited = side.jobs[job.after];
        return drawWait(
          x(places.get(awaited.id).to),
          y(awaited) + BAR / 2,
          x(places.get(job.id).from),
          y(job) + BAR / 2,
        );
      }),
  );
  return { node, height };
}

// A job with a `pool` runs on the stream of that pool's forward pass, and so within its step.
const endOf = (job) => job.heard ?? (job.pool === undefined ? Infinity : job.step + 1);

// The two jobs that a race names: those of its story's events that touch its block.
function racersIn(faults, jobs) {
  return faults
    .filter((fault) => fault.kind === "race")
    .flatMap((fault) =>
      jobs.filter(
        (job) =>
          job.blocks[fault.pool]?.includes(fault.block) &&
          fault.history.some(
            (event) => event.step === job.step && JOB_OF_EVENT[event.event]?.includes(job.verb),
          ),
      ),
    );
}

// Compute's jobs share their step in order. A transfer starts with its step, unless it waits.
function placeJobs(side, jobs, racers, narrow) {
  const nodes = Object.keys(side.pools).filter((pool) => side.pools[pool].computes);
  const names = nodes.map((pool) =>
    nodes.length === 1 ? "compute" : narrow ? pool : `${pool} compute`,
  );
  const places = new Map();
  for (const job of jobs.filter((one) => one.pool !== undefined)) {
    const peers = jobs.filter((one) => one.pool === job.pool && one.step === job.step);
    const awaited = jobs.some(
      (one) => one.step === job.step && peers.some((peer) => peer.id === one.after),
    );
    const share = 1 / (peers.length + (awaited && peers.length === 1));
    const from = job.step + peers.indexOf(job) * share;
    places.set(job.id, { track: nodes.indexOf(job.pool), from, to: from + share });
  }
  const others = [];
  for (const job of jobs.filter((one) => one.pool === undefined)) {
    const from = Math.max(job.step, places.get(job.after)?.to ?? 0);
    const free = others.findIndex((other) => other.name === job.stream && other.end <= from);
    const row = free < 0 ? others.length : free;
    if (row >= TRACK.transfers && !racers.includes(job)) continue;
    others[row] = { name: job.stream, end: Math.max(endOf(job), from + 0.5) };
    places.set(job.id, { track: nodes.length + row, from, to: others[row].end });
  }
  // An idle stream keeps its track, so that the sections below stay put.
  const hasHost = Object.values(side.pools).some((pool) => pool.tier === "host");
  const idle = side.jobs.find((job) => job.stream)?.stream ?? (hasHost ? "copy" : "network");
  const rest = others.length ? others.map((other) => other.name) : [idle];
  return { tracks: [...names, ...rest], places };
}

function drawJob(job, place, x, y, now, races) {
  const [from, to] = [x(place.from) + 2, x(place.to) - 2];
  const pending = !(job.heard <= now) || job.step === now;
  const words = job.request
    ? `${job.failed && job.heard <= now ? "failed:" : job.verb} ${job.request}`
    : job.verb;
  // With steps in flight, compute's work is unheard of for a while after its own step.
  const unheard = job.pool !== undefined && endOf(job) > job.step && x(endOf(job) + 1) > to;
  return [
    unheard && line(to, y + BAR + 1.5, x(endOf(job) + 1) - 2, y + BAR + 1.5, "unheard"),
    to > from && [
      rect(from, y, to - from, BAR, pending ? "bars" : "job", 4),
      to - from > job.verb.length * 6 &&
        text(
          (from + to) / 2,
          y + 15,
          clipped(words, to - from + 4, 11.5) === words ? words : job.verb,
          `small middle ${pending ? "inverse" : ""}`,
        ),
      races && rect(from - 1, y - 1, to - from + 2, BAR + 2, "culprit", 4),
    ],
  ];
}

function drawWait(x1, y1, x2, y2) {
  const turn = Math.min(x1, x2 - 10);
  return [
    svg("path", { d: `M${turn} ${y1 + BAR / 2}V${y2}H${x2}`, class: "wait" }),
    svg("path", { d: `M${x2 + 3} ${y2}l-7 -4v8z` }),
  ];
}

// The keyboard: focus outlives a redrawing, and a cursor moves over the slots of a page or a ring.

const FOCUSABLE = "button:enabled, input, summary, [tabindex='0']";

// What had the focus gets it back. If that is gone, what stands in its place does.
function keepingFocus(redraw) {
  const focused = document.activeElement;
  const section = focused?.closest("section, aside, nav, #masthead");
  const place = section ? [...section.querySelectorAll(FOCUSABLE)].indexOf(focused) : -1;
  redraw();
  if (!section || focused.isConnected) return;
  const others = [...section.querySelectorAll(FOCUSABLE)];
  const same = focused.id && others.find((other) => other.id === focused.id);
  (same || others[Math.min(place, others.length - 1)])?.focus({ preventScroll: true });
}

// `opener` is the control to which closing a history returns.
const cursor = { id: null, slot: 0, opener: null };
const controlId = ({ side, pool, block }, name) => `${name} ${side} ${pool} ${block}`;

// `first` is where the cursor starts, `outlineOf` draws it, and `targets` take the clicks.
function slotControl(place, name, first, outlineOf, targets) {
  const id = controlId(place, name);
  const mark = svg("g");
  const within = (slot) => Math.max(0, Math.min(place.slots - 1, slot));
  let slot = within(first);
  const label = () => `${name} ${place.block}, slot ${slot}`;
  const moveTo = (next) => {
    Object.assign(cursor, { id, slot: (slot = within(next)) });
    mark.replaceChildren(outlineOf(slot));
    control.setAttribute("aria-label", label());
  };
  const open = () => {
    cursor.opener = id;
    chooseSlot({ ...place, slot });
    byId("history").focus({ preventScroll: true });
  };
  const keys = {
    ArrowLeft: () => moveTo(slot - 1),
    ArrowRight: () => moveTo(slot + 1),
    PageUp: () => moveTo(slot - 16),
    PageDown: () => moveTo(slot + 16),
    Home: () => moveTo(0),
    End: () => moveTo(Infinity),
    Enter: open,
    " ": open,
  };
  const control = svg(
    "g",
    {
      id,
      class: "slots",
      role: "button",
      tabindex: 0,
      "aria-label": label(),
      focus: () => moveTo(cursor.id === id ? cursor.slot : slot),
      blur: () => mark.replaceChildren(),
      // A click takes no focus, so that the arrow keys go on stepping.
      mousedown: (event) => event.preventDefault(),
      keydown: (event) => {
        if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        event.stopPropagation();
        keys[event.key]();
      },
    },
    targets,
    mark,
  );
  return control;
}

function closeHistory(byKeyboard) {
  const [chosen, hadFocus] = [state.slot, byId("history").contains(document.activeElement)];
  if (!chosen) return;
  chooseSlot(null);
  const opener = byId(cursor.opener) ?? byId(controlId(chosen, "block"));
  cursor.opener = null;
  if (!(byKeyboard && hadFocus && opener)) return;
  Object.assign(cursor, { id: opener.id, slot: chosen.slot });
  opener.focus();
}

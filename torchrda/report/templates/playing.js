// One player serves every sound, since a browser allows a page only so many.
const player = new Audio(), holderOf = element => element.closest("section, figure");
let playing = null;  // its button

function stop() {
  if (!playing) return;
  player.pause();
  playing.setAttribute("aria-pressed", false);
  playing.textContent = "Play";
  holderOf(playing).querySelector(".track i").hidden = true;
  playing = null;
}

function play(button, from = 0) {
  stop();
  playing = button;
  button.setAttribute("aria-pressed", true);
  button.textContent = "Stop";
  player.src = button.dataset.sound;
  player.currentTime = from;
  player.play().then(() => follow(button), error => {
    if (error.name === "AbortError") return;  // it was stopped, or another one was started
    stop();
    button.nextElementSibling.textContent = "This browser cannot play the sound.";
  });
}

function follow(button) {
  if (playing !== button) return;
  const line = holderOf(button).querySelector(".track i"), {start, span} = button.dataset;
  line.hidden = false;
  line.style.left = `${Math.min(100 * (+start + player.currentTime) / span, 100)}%`;
  requestAnimationFrame(() => follow(button));
}

const toggle = button => playing === button ? stop() : play(button);

document.querySelectorAll(".play").forEach(button => {
  const holder = holderOf(button), track = holder.querySelector(".track"), input = holder.querySelector("input");
  button.addEventListener("click", () => toggle(button));
  track.addEventListener("click", event => {
    const {start, stop: end, span} = button.dataset, time = span * event.offsetX / track.offsetWidth;
    play(button, time > +start && time < +end ? time - start : 0);
  });
  for (const each of [button, track]) {
    each.addEventListener("mousedown", event => event.preventDefault());  // which would take the focus
    // What is typed next belongs to the row that was heard. On a phone, the focus would open the keyboard.
    each.addEventListener("click", event => { if (event.pointerType === "mouse") input?.focus(); });
  }
  input?.addEventListener("focus", () => { if (playing !== button) stop(); });
  input?.addEventListener("keydown", event => {
    const isKey = event.key === " " ? !input.value.trim() : event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (!isKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) toggle(button);
  });
});
player.addEventListener("ended", stop);

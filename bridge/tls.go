package bridge

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/text"
)

const maxPEMBytes = 8 << 20

// fileError is a fault in one of the certificate files. It names its own remedy.
type fileError struct{ error }

func readCertificates(settings config.Bridge) (*tls.Config, error) {
	security := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: settings.ALPN}
	if settings.RootCert != "" {
		pem, err := readPEM("root_cert", settings.RootCert, "CERTIFICATE")
		if err != nil {
			return nil, err
		}
		security.RootCAs = x509.NewCertPool()
		if !security.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("root_cert: the certificate in %s is damaged: copy it again", settings.RootCert)
		}
	}
	if settings.ClientCert == "" {
		return security, nil
	}
	certificate, err := readPEM("client_cert", settings.ClientCert, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	key, err := readPEM("client_key", settings.ClientKey, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	if bytes.Contains(key, []byte("BEGIN ENCRYPTED")) || bytes.Contains(key, []byte("4,ENCRYPTED")) {
		return nil, fmt.Errorf(`client_key: %s has a passphrase: write a copy without one, with "openssl pkey -in KEY -out COPY"`, settings.ClientKey)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("client_key does not go with client_cert (%w): give the key that the certificate was made for, and put that certificate first in its file", err)
	}
	// Go would withhold a certificate whose CA the broker does not name, and the broker would then call it missing.
	security.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return security, nil
}

// readPEM reads a file that has to hold a kind of block.
func readPEM(key, path, kind string) ([]byte, error) {
	pem, err := text.ReadFile(path, maxPEMBytes)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w: give a PEM file that this user may read", key, err)
	case !bytes.Contains(pem, []byte("-----BEGIN ")):
		return nil, fmt.Errorf("%s: %s is not in PEM form: convert a DER or PKCS #12 file with openssl", key, path)
	case !bytes.Contains(pem, []byte(kind+"-----")):
		return nil, fmt.Errorf("%s: %s holds no %s: see whether two files are swapped", key, path, strings.ToLower(kind))
	}
	return pem, nil
}

// tlsCause explains a certificate that we do not trust, or an alert from the broker. It is nil for any other error.
func tlsCause(settings config.Bridge, err error) error {
	var (
		distrust *tls.CertificateVerificationError
		remote   *net.OpError
	)
	switch address := settings.Server.Address; {
	case errors.As(err, &distrust):
		return fmt.Errorf("the certificate of %s is not trusted (%w): %s", address, distrust.Err, distrustRemedy(settings, distrust))
	case errors.As(err, &remote) && remote.Op == "remote error":
		return fmt.Errorf("%s turned down our TLS (%w): %s", address, remote.Err, alertRemedy(settings, remote.Err.Error()))
	}
	return nil
}

func distrustRemedy(settings config.Bridge, distrust *tls.CertificateVerificationError) string {
	var (
		name    x509.HostnameError
		invalid x509.CertificateInvalidError
	)
	switch err := distrust.Err; {
	case errors.As(err, &name) && len(name.Certificate.DNSNames)+len(name.Certificate.IPAddresses) == 0:
		return "issue it again with the host in subjectAltName, since a common name does not count"
	case errors.As(err, &name):
		listed := slices.Clone(name.Certificate.DNSNames)
		for _, ip := range name.Certificate.IPAddresses {
			listed = append(listed, ip.String())
		}
		return fmt.Sprintf("write the server with a name that it lists (%.200s), or issue it again for this one", text.Printable(strings.Join(listed, ", ")))
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired && time.Now().Before(invalid.Cert.NotBefore):
		return "it is not valid yet, so set this host's clock"
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return "it has expired, so renew it, or set this host's clock"
	case errors.As(err, &invalid):
		return "issue it again, for a TLS server and from a CA that may sign it"
	case settings.RootCert != "":
		return "root_cert is not its CA, so give the right one, and have the broker send any intermediate certificate"
	}
	return "set root_cert to its CA"
}

// alertRemedy goes by the alert's text, since crypto/tls hides its number.
func alertRemedy(settings config.Bridge, alert string) string {
	switch is := func(name string) bool { return strings.Contains(alert, name) }; {
	case is("no application protocol"):
		return "set alpn to a protocol that the broker names"
	case is("protocol version"):
		return "allow TLS 1.2 or 1.3 on the broker"
	case is("unrecognized name"):
		return "write the server with the host name that the broker serves"
	case is("expired certificate"):
		return "client_cert has expired, so renew it, or set the broker's clock"
	case is("revoked certificate"):
		return "client_cert has been revoked, so issue a new one"
	case is("handshake failure") && settings.ClientCert != "", is("insufficient security"):
		return "we have no cipher in common, so allow one with ECDHE and AES-GCM on the broker"
	case settings.ClientCert == "":
		return "set client_cert and client_key to a certificate that it trusts"
	}
	return "it does not trust client_cert, so give one from a CA that it knows, with any intermediate certificate"
}
